"""The former name of `Pipes`, until its last user has switched."""

from .pipes import Pipes


class ReadablePipes(Pipes):
    pass
