"""All that is particular to Claude Code, which speaks the protocol through an adapter."""

from .profile import ClaudeProfile

__all__ = ["ClaudeProfile"]
