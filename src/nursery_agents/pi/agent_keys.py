"""Decides which keys of an agent file are read, which are ignored, and which break the file.

Other agent programs read files of the same kind. A key with which such a program restricts an agent
is never ignored, because the agent would then run without the restriction.
"""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from typing import Final, NamedTuple

from .front_matter import BadLineError, Field

YES: Final = ("true", "yes", "on")
NO: Final = ("false", "no", "off")
_MAX_KEY_CHARS: Final = 100


def normalize(spelling: str) -> str:
    """Reduce a key or a value to its letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", spelling).lower())


def _by_spelling(*groups: str) -> dict[str, str]:
    """Map every spelling to its key. Each group is a key followed by its other spellings."""
    return {normalize(word): group.split()[0] for group in groups for word in group.split()}


_RESTRICTIONS: Final = _by_spelling(
    "tools allowedTools",
    "noTools",
    "excludeTools disallowedTools denyTools deniedTools blockedTools disabledTools forbiddenTools",
    "readonly",
    "permissionMode approvalMode",
    "sandboxMode",
    "permission permissions",
    "maxTurns turns turnLimit steps maxSteps maxIterations",
    "maxCost maxBudgetUsd",
    "inactivityTimeout",
    "timeoutMs",
    "timeoutSeconds",
    "timeoutMins timeoutMinutes",
)
_KEYS: Final = _RESTRICTIONS | _by_spelling(
    "name", "description", "model", "thinking", "mode", "systemPromptMode promptMode"
)


class _Unsupported(NamedTuple):
    """A kind of restriction that we cannot enforce.

    Attributes:
        harmless: The values that restrict nothing. An empty string stands for an empty value.
        advice: What the error tells the user to do about any other value.
    """

    harmless: tuple[str, ...]
    advice: str = "drop the line if the agent may run without it"


_OFF: Final = ("", "none", *NO)
_ALL: Final = ("all", "*", "inherit", *YES)
_EXTENSIONS: Final = "drop the line, list the tools in `tools`, and give the runner --no-extensions"
_UNSUPPORTED: Final = {
    "hooks": _Unsupported(_OFF, "drop the line, and use a Pi extension or the task's `approve`"),
    "isolation": _Unsupported(_OFF, "drop the line, and give the task a worktree"),
    "isolated": _Unsupported(_OFF, _EXTENSIONS),
    "extensions": _Unsupported(_ALL, _EXTENSIONS),
    "timeout": _Unsupported(("",), "write timeoutSeconds, which has a unit"),
    "enabled": _Unsupported(("", *YES), "drop the line to use the agent"),
    "disabled": _Unsupported(_OFF, "drop the line to use the agent"),
    "disable": _Unsupported(_OFF, "drop the line to use the agent"),
    "sandbox": _Unsupported(_OFF),
    "launcher": _Unsupported(_OFF),
    "runconfig": _Unsupported(_OFF),
}
# These keys are everyday words, so a key that only resembles one is not taken for a misspelling.
_UNSUPPORTED_WORDS: Final = {
    "agents": _Unsupported(_ALL),
    "kind": _Unsupported(("", "local", "agent", "subagent")),
    "machine": _Unsupported(_OFF),
    "runner": _Unsupported(("", "pi")),
    "network": _Unsupported(("", *_ALL)),
    "allownestedsubagents": _Unsupported(("", *YES, *NO)),  # It never restricts an agent.
}
# An unknown key with one of these words in it is taken for a restriction.
_GRANTING: Final = re.compile(r"allow(ed|list)?|can|permit(ted)?|whitelist|writ(e?able)")
_WITHHOLDING: Final = re.compile(
    r"den(y|ied|ylist)|disallow(ed)?|block(ed|list)?|blacklist|forbid(den)?|exclude(d)?|no"
    r"|disabled?|restrict(ed|ions?)?|protected|permissions?|approval|sandbox(ed)?|readonly|only"
    r"|max|limits?|budget|timeout"
)


def known_fields(fields: Iterable[Field], tool_names: Iterable[str]) -> dict[str, Field]:
    """Return the fields that we read, by their main spellings. Raises `BadLineError`."""
    known: dict[str, Field] = {}
    tools = frozenset(map(normalize, tool_names))
    for field in fields:
        if len(field.key) > _MAX_KEY_CHARS:  # YAML's aliases can repeat a long key many times.
            raise field.error(f"is a key of over {_MAX_KEY_CHARS} characters")
        key = _KEYS.get(normalize(field.key))
        if key is None:
            _require_harmless(field, tools)
        elif key in known:
            raise field.error(f"repeats {known[key].key} from line {known[key].line}")
        else:
            known[key] = field
    return known


def require_no_keys(body: str, first_line: int) -> None:
    """Refuse a body that begins with keys, as it does if the file has an extra line of `---`."""
    keys: list[str] = []
    for number, line in enumerate(body.split("\n"), first_line):
        key, colon, _ = line.partition(":")
        if line.startswith("---"):
            if any(each in _KEYS or each in _UNSUPPORTED for each in keys):
                raise BadLineError(number, "the keys above are outside the front matter's ---")
        elif colon and " " not in key.strip():
            keys.append(normalize(key))
        elif line.strip() and not line.startswith((" ", "\t", "-", "#")):
            return


def _require_harmless(field: Field, tools: frozenset[str]) -> None:
    """Raise `BadLineError` if a field that we do not read may be meant as a restriction."""
    spelling = normalize(field.key)
    if field.key == "<<":
        raise field.error("is not supported: write the keys out")
    rule = _UNSUPPORTED.get(spelling) or _UNSUPPORTED_WORDS.get(spelling)
    if rule is None:
        meant = misspelt(spelling, [*_RESTRICTIONS, *_UNSUPPORTED])
        if meant:
            raise field.error(f"is not a key; did you mean {_RESTRICTIONS.get(meant, meant)}?")
        if spelling in tools and (field.is_mapping or field.is_one_of((*NO, "deny", "ask"))):
            raise field.error("is not a key; name the tool in excludeTools")
        is_read_only = field.is_one_of(("readonly", "read-only", "read_only", "read only"))
        # `acceptanceRole` only says how the agent's work is judged.
        if is_read_only and spelling != "acceptancerole":
            raise field.error("is not a key; write readonly: true")
        rule = _rule_from_words(field.key)
    if rule is not None and not field.is_one_of(rule.harmless):
        raise field.error(f"is a restriction that cannot be kept here: {rule.advice}")


def _rule_from_words(key: str) -> _Unsupported | None:
    """Guess from the words in an unknown key whether it grants or withholds something."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key)]
    if any(map(_GRANTING.fullmatch, words)):
        return _Unsupported(_ALL)
    if any(map(_WITHHOLDING.fullmatch, words)):
        return _Unsupported(_OFF)
    return None


def misspelt(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that `word` is probably a misspelling of, if there is one."""
    swapped = [each for each in known if len(each) == len(word) and sorted(each) == sorted(word)]
    return next(iter(swapped or difflib.get_close_matches(word, known, 1, 0.85)), None)
