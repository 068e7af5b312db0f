"""The profile of Codex."""

from ..profile import Package, Profile


class CodexProfile(Profile):
    package = Package("@agentclientprotocol/codex-acp", "2.13.0", "codex-acp")
