"""Fitting a task's sandbox to the node on which the task runs."""

from typing import NamedTuple

import attrs

from ..._values.task import Task, confinement_of


class NodeSandbox(NamedTuple):
    """What only a node knows of the sandboxes there.

    Attributes:
        hidden: Ray's own files, such as its sockets and its token.
        forwarded: The variables that the supervisor has sent for its children.
    """

    hidden: tuple[str, ...]
    forwarded: tuple[str, ...]

    def applied_to(self, task: Task[object]) -> Task[object]:
        confinement = confinement_of(task)
        if confinement is None or confinement.sandbox is None:
            return task
        names = [*confinement.sandbox.forward_env, *self.forwarded]
        sandbox = attrs.evolve(confinement.sandbox, forward_env=names)
        private = (*confinement.private, *self.hidden)
        confinement = attrs.evolve(confinement, sandbox=sandbox, private=private)
        return attrs.evolve(task, sandbox=sandbox, confinement=confinement)
