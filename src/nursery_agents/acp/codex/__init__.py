"""All that is particular to Codex, which speaks the protocol through an adapter."""

from .profile import CodexProfile

__all__ = ["CodexProfile"]
