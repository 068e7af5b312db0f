"""Builds the error messages about Pi, each with a likely cause and what to do about it."""

import difflib
import re
import signal
from collections.abc import Sequence
from typing import Final

from .._tools.tools import CORE_TOOLS, SUBAGENT_TOOL
from .._util.framing import EXCERPT_BYTES

HOW_TO_LOG_IN: Final = (
    "Set your provider's key in the environment (such as ANTHROPIC_API_KEY or OPENAI_API_KEY), "
    "or run `nursery-agents pi` and type /login."
)
KEY_IN_SANDBOX: Final = (
    "In a sandbox, Pi has only the variables that its built-in provider or models.json names. "
    "Name any other, such as that of an extension's provider, in forward_env (--forward-env)."
)
_MISSING_PACKAGE: Final = (
    "Pi would run without the package {}, which is not installed, or not in that version. "
    "Run `nursery-agents pi` in the project once to install it, or remove it from Pi's settings"
)
_REFUSALS: Final = {
    "images": (
        "Pi could not decode an image, or not make it small enough, so the model would get "
        "a line of text in its place"
    ),
    "mcp": (
        "no MCP server offers the tool {}. "
        "`nursery-agents pi mcp list` shows the servers in Pi's files, their tools and their errors"
    ),
    "noMcp": "Pi {} has no MCP client. Use a newer Pi, such as that of `nursery-agents install-pi`",
    "server": "the task's MCP server did not connect: {}",
    "serverCommand": (
        "the command of the MCP server {} is no program that can be found. "
        "Give only the program in 'command', and move its arguments to 'args'"
    ),
    "serverUrl": (
        "the MCP server {} cannot be reached at its url. "
        "Check that the server is running, and check the host, the port and any certificate"
    ),
    "serverLogin": "the MCP server {} has refused access. Give it a valid token in its headers",
    "serverName": (
        "Pi would take the MCP server {} from an mcp.json, in place of the task's. "
        "Give the task's server another name"
    ),
    "serverTools": (
        "the model could call no tool of the MCP server {}. The server has none, its exposure "
        "hides them or needs codemode or tool_search, or Pi's arguments or the agent exclude them"
    ),
    "ignoredSkill": (
        "Pi has not loaded the skill {}. Its front matter must be valid YAML with a description, "
        "and no other skill may have its name. instruction_files=False leaves Pi's own skills out"
    ),
    "unlistedSkill": (
        "the model would not be told about the skill {}. The agent needs the tool read, and a "
        "skill with disable-model-invocation needs allow_commands and a prompt with /skill:NAME"
    ),
    "models": "Pi would run without your models.json: {}",
    "provider": "the task's key or server is for one provider, but Pi took a model of {}",
    "keyless": "the provider {} takes only a login, and would not use the task's key",
    "login": (
        "Pi would use your stored login in place of the task's {}. Give the key as "
        "Model(api_key=...), or remove the login with /logout in `nursery-agents pi`"
    ),
    "temperature": (
        "Pi would leave the temperature out of its call to {}. Some models take one only with "
        "thinking 'off', and some take none"
    ),
    "replyLimit": "Pi would leave max_output_tokens out of its call to {}, which takes no limit",
    "packages": _MISSING_PACKAGE,
    "uncopied": (
        f"{_MISSING_PACKAGE}. If only the checkout has it, bring it along with --copy .pi, "
        "or Worktree(copy=['.pi'])"
    ),
    "programs": (
        "Pi's tools grep and find need the programs rg and fd, and it cannot find {}. "
        "Run `nursery-agents install-pi`"
    ),
    "skill": "Pi has not loaded /{}, so the model would get that name as text",
}
_STDERR_LINES: Final = 5
_ERROR_LINE: Final = re.compile(r"\w*Error\b")


def _excerpt(text: str) -> str:
    return repr(text[:EXCERPT_BYTES]) + ("..." if len(text) > EXCERPT_BYTES else "")


def stray_line(text: str) -> str:
    return (
        f"Pi's stdout has a line that is not a JSON event: {_excerpt(text)}. Most likely an "
        "extension, a program that it started or a wrapper script writes to stdout. "
        "To tolerate that, set allow_stray_lines (--allow-stray-lines)."
    )


def oversized_line(head: bytes, limit: int) -> str:
    return (
        f"Pi's stdout has a line of over {limit:,} bytes: {head.decode(errors='replace')!r}... "
        "Most likely a message, image or tool result is huge. To allow it, raise max_line_bytes."
    )


def misshapen_record(text: str, error: TypeError) -> str:
    return (
        f"Pi sent an event in which {error}: {_excerpt(text)}. "
        "Most likely this version of Pi is not supported; see `nursery-agents doctor`."
    )


def rejected_prompt(error: str) -> str:
    if not error.startswith(("No API key", "No model")):
        return f"Pi refused the prompt: {error}"
    return (
        f"Pi refused the prompt: {error.splitlines()[0]} {HOW_TO_LOG_IN} "
        "If you are logged in, another Pi may have been holding auth.json.lock: try again."
    )


def servers_left_out(names: Sequence[str]) -> str:
    return (
        f"its sandbox leaves out the MCP server {', '.join(names)}, whose entry in mcp.json has a "
        "secret. Give the server in the task's mcp, or use a variable that forward_env names"
    )


def other_provider(provider: str) -> str:
    return f"in this sandbox, you can start subagents only while you use a model of {provider}"


def refused_start(kind: str, names: list[str]) -> str:
    """Explain a problem that `checks.mjs` has found."""
    if kind == "tools":
        return _unknown_tools(names)
    return _REFUSALS.get(kind, "Pi's set-up could not be checked: {}").format(", ".join(names))


def _unknown_tools(names: list[str]) -> str:
    def describe(name: str) -> str:
        if name == SUBAGENT_TOOL:
            return f"{name!r} (for ours, set delegate=True or --delegate)"
        near = difflib.get_close_matches(name.lower(), CORE_TOOLS, n=1)
        return f"{name!r} (did you mean {near[0]!r}?)" if near else repr(name)

    return (
        f"unknown tool {', '.join(map(describe, names))}: Pi has {', '.join(CORE_TOOLS)}, "
        "and what its extensions register"
    )


def describe_exit(code: int | None, stderr: str, when: str = "") -> str:
    """Say how a process ended, with the most useful lines of its stderr."""
    if code is not None and code < 0:
        message = f"was ended by signal {-code} ({signal.strsignal(-code)}){when}"
    else:
        message = f"exited with code {code}{when}"
    # Node prints a stack trace after the line that matters, so lines that name an error are
    # preferred.
    lines = [line for line in stderr.splitlines() if line.strip()]
    errors = [line for line in lines if _ERROR_LINE.match(line)]
    shown = (errors or lines)[-_STDERR_LINES:]
    if shown:
        message += ": " + "\n".join(line[: 2 * EXCERPT_BYTES] for line in shown)
    return message


def early_exit(
    code: int | None, stderr: str, *, accepted: bool, saw_dialog: bool, in_mid_line: bool
) -> str:
    """Explain the exit of a Pi that had not settled."""
    when = " before it settled" if accepted else " before it accepted the prompt"
    if in_mid_line:
        when += ", in the middle of a line"
    message = f"Pi {describe_exit(code, stderr, when)}"
    if not accepted and saw_dialog and code == 0:
        message += "\nAn extension opened a dialog during start-up, when Pi cannot take an answer."
    elif not accepted and "SyntaxError" in stderr:
        message += "\nNode may be too old for this Pi; see `nursery-agents doctor`."
    return message
