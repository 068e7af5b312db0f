"""The profile of Claude Code."""

from ..profile import Package, Profile


class ClaudeProfile(Profile):
    package = Package("@agentclientprotocol/claude-agent-acp", "0.101.0", "claude-agent-acp")
