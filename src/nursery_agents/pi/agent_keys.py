"""Which keys of an agent file are read, which are ignored, and which break the file.

Other tools read files of the same kind. A key with which one of them restricts an agent is never
ignored, since the agent would then run without the restriction.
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


def plain(spelling: str) -> str:
    """The letters and digits of a key or a value, in lower case."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", spelling).lower())


def _by_spelling(*groups: str) -> dict[str, str]:
    """Each group is a key followed by its other spellings."""
    return {plain(word): group.split()[0] for group in groups for word in group.split()}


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
    """A restriction that cannot be kept.

    Attributes:
        harmless: The values that restrict nothing. An empty text stands for an empty value.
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
# These are everyday words, so a key that is only like one of them is no misspelling.
_UNSUPPORTED_WORDS: Final = {
    "agents": _Unsupported(_ALL),
    "kind": _Unsupported(("", "local", "agent", "subagent")),
    "machine": _Unsupported(_OFF),
    "runner": _Unsupported(("", "pi")),
    "network": _Unsupported(("", *_ALL)),
    "allownestedsubagents": _Unsupported(("", *YES, *NO)),  # It can only widen.
}
# An unknown key with one of these words in it is taken for a restriction.
_GRANTING: Final = re.compile(r"allow(ed|list)?|can|permit(ted)?|whitelist|writ(e?able)")
_WITHHOLDING: Final = re.compile(
    r"den(y|ied|ylist)|disallow(ed)?|block(ed|list)?|blacklist|forbid(den)?|exclude(d)?|no"
    r"|disabled?|restrict(ed|ions?)?|protected|permissions?|approval|sandbox(ed)?|readonly|only"
    r"|max|limits?|budget|timeout"
)


def known_fields(fields: Iterable[Field], tool_names: Iterable[str]) -> dict[str, Field]:
    """The fields that are read, by their main spellings. Raises `BadLineError`."""
    known: dict[str, Field] = {}
    tools = frozenset(map(plain, tool_names))
    for field in fields:
        if len(field.key) > _MAX_KEY_CHARS:  # YAML's aliases can repeat a long key many times.
            raise field.error(f"is a key of over {_MAX_KEY_CHARS} characters")
        if (key := _KEYS.get(plain(field.key))) is None:
            _require_harmless(field, tools)
        elif key in known:
            raise field.error(f"repeats {known[key].key} from line {known[key].line}")
        else:
            known[key] = field
    return known


def require_no_keys(body: str, first_line: int) -> None:
    """Refuse a body that begins with front matter, as after one line of `---` too many."""
    keys: list[str] = []
    for number, line in enumerate(body.split("\n"), first_line):
        key, colon, _ = line.partition(":")
        if line.startswith("---"):
            if any(each in _KEYS or each in _UNSUPPORTED for each in keys):
                raise BadLineError(number, "the keys above are outside the front matter's ---")
        elif colon and " " not in key.strip():
            keys.append(plain(key))
        elif line.strip() and not line.startswith((" ", "\t", "-", "#")):
            return


def _require_harmless(field: Field, tools: frozenset[str]) -> None:
    spelling = plain(field.key)
    if field.key == "<<":
        raise field.error("is not supported: write the keys out")
    rule = _UNSUPPORTED.get(spelling) or _UNSUPPORTED_WORDS.get(spelling)
    if rule is None:
        if meant := misspelt(spelling, [*_RESTRICTIONS, *_UNSUPPORTED]):
            raise field.error(f"is not a key; did you mean {_RESTRICTIONS.get(meant, meant)}?")
        if spelling in tools and (field.is_mapping or field.is_one_of((*NO, "deny", "ask"))):
            raise field.error("is not a key; name the tool in excludeTools")
        is_read_only = field.is_one_of(("readonly", "read-only", "read_only", "read only"))
        if is_read_only and spelling != "acceptancerole":  # That key only says how work is judged.
            raise field.error("is not a key; write readonly: true")
        rule = _rule_from_words(field.key)
    if rule is not None and not field.is_one_of(rule.harmless):
        raise field.error(f"is a restriction that cannot be kept here: {rule.advice}")


def _rule_from_words(key: str) -> _Unsupported | None:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key)]
    if any(map(_GRANTING.fullmatch, words)):
        return _Unsupported(_ALL)
    if any(map(_WITHHOLDING.fullmatch, words)):
        return _Unsupported(_OFF)
    return None


def misspelt(word: str, known: Iterable[str]) -> str | None:
    """The known word from which `word` is a letter or a swap away."""
    swapped = [each for each in known if len(each) == len(word) and sorted(each) == sorted(word)]
    return next(iter(swapped or difflib.get_close_matches(word, known, 1, 0.85)), None)
