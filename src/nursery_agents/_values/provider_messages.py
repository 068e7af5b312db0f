"""Taking Pi's text for an error apart, into the provider's own words and what those words quote.

Pi puts a status or a label before a response's body. The body may be JSON, may hold another body as
a string, and may be cut short, so a JSON parser cannot read the body.
"""

import re
from typing import Final

import attrs

_MAX_CHARS: Final = 8000
_MAX_LAYERS: Final = 10
_STATEMENT_CHARS: Final = 600
_OPENING_CHARS: Final = 200

_STATUS: Final = re.compile(
    r"[^\w{]{0,8}(?:(?:got status:|http|request failed with status code) )?([45]\d\d)\b:?"
    r"(?: [a-z_ ]{0,30}\.(?= \{))?"
    r"|[^\"'`{:\n]{0,80}\(([45]\d\d)\)(?::|\.?$)",
    re.IGNORECASE | re.ASCII,
)
# A label names an error, as in "ThrottlingException:", "server_error:" and "Compaction failed:".
_LABEL: Final = re.compile(
    r"got status: (\w{1,40})\.|(pi refused the prompt):|(?:error code )?(\w{1,40}_\w{1,60}):"
    r"|((?:[\w.-]{1,40} ){0,3}[\w.-]{0,60}(?:error|exception|failed|forbidden|unauthorized))"
    r"(?::| - )",
    re.IGNORECASE,
)
# This matches every string, so that no search starts inside of a string.
_STRING: Final = r'"((?:[^"\\]|\\.)*+)(?:"|\\?\Z)'
_MEMBER: Final = re.compile(rf"{_STRING}(?:\s*+:\s*+(?:{_STRING}|(\d++))?)?", re.DOTALL)
_WHOLE_STRING: Final = re.compile(_STRING, re.DOTALL)
_BODY: Final = re.compile(r'(?:\[\s*+)?\{\s*+"')
_ESCAPE: Final = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_CODE_KEYS: Final = ("type", "code", "status", "reason", "quotaId")
_MESSAGE_KEYS: Final = ("message", "error", "detail")
# From one of these keys on, a body repeats the request or the model's reply.
_ECHO_KEYS: Final = ("input", "messages", "prompt", "flagged_input", "failed_generation")
_QUOTED_NAME: Final = re.compile(r"""(?<!\w)(["'`])[\w./:@-]{1,100}\1""")
_QUOTATION: Final = re.compile(r"""(?<!\w)["'`\u2018\u201c{]""")
_BEFORE_PROMPT: Final = re.compile(r"\b(?:prompt|input|content)\b(?! tokens)[\w ]{0,20}:")
_END_OF_OPENING: Final = re.compile(r":\s|\n")


@attrs.frozen(kw_only=True)
class ProviderMessage:
    """The parts of an error's text. All words are in lower case.

    Attributes:
        status: The HTTP status that the text gives.
        codes: The error's labels, and the names that its body has for programs to read.
        statement: The start of the message, up to the first quotation. A name in quotes is no
            quotation, and is replaced by the word "name".
        retry_delay: The `retryDelay` in a body from Google.
    """

    status: int | None
    codes: tuple[str, ...]
    statement: str
    retry_delay: str | None

    @property
    def opening(self) -> str:
        """The statement up to its first colon or line break, where a prompt may follow."""
        return _END_OF_OPENING.split(self.statement[:_OPENING_CHARS], maxsplit=1)[0]


def read_message(text: str) -> ProviderMessage:
    """Take off the statuses, labels and bodies that are wrapped around a provider's message."""
    statuses: list[int] = []
    codes: list[str] = []
    retry_delay = None
    rest = text[:_MAX_CHARS].strip()
    for _ in range(_MAX_LAYERS):
        status, label = _STATUS.match(rest), _LABEL.match(rest)
        if _BODY.match(rest):
            members = _read_members(rest)
            names = [value.lower() for key, value in members if key in _CODE_KEYS]
            codes += names
            statuses += [int(name) for name in names if re.fullmatch(r"[45][0-9][0-9]", name)]
            retry_delay = dict(members).get("retryDelay", retry_delay)
            rest = next((value for key, value in members if key in _MESSAGE_KEYS), "")
            if rest == "Provider returned error":  # OpenRouter has the real error under "raw".
                rest = dict(members).get("raw", rest)
        elif _WHOLE_STRING.fullmatch(rest):
            rest = _ESCAPE.sub(_unescape, rest[1:].removesuffix('"'))
        elif status is not None:
            statuses.append(int(status[1] or status[2]))
            rest = rest[status.end() :]
        elif label is not None:
            codes.append("".join(label.groups("")).lower())
            rest = rest[label.end() :]
        else:
            break
        rest = rest.strip()
    return ProviderMessage(
        status=statuses[0] if statuses else None,
        codes=tuple(codes),
        statement=_own_words(rest),
        retry_delay=retry_delay,
    )


def _own_words(message: str) -> str:
    """Cut a message off at a quotation mark, or after words such as "invalid prompt:"."""
    named = _QUOTED_NAME.sub("name", message[:_STATEMENT_CHARS]).lower()
    unquoted = _QUOTATION.split(named, maxsplit=1)[0]
    introduction = _BEFORE_PROMPT.search(unquoted)
    return unquoted if introduction is None else unquoted[: introduction.end() - 1]


def _read_members(body: str) -> list[tuple[str, str]]:
    """List the keys, at any depth of a JSON text, whose values are strings or whole numbers."""
    members = []
    for found in _MEMBER.finditer(body):
        key, value = found[1], found[2] or found[3]
        if key in _ECHO_KEYS and found[0] != f'"{key}"':
            break
        if value:
            members.append((key, _ESCAPE.sub(_unescape, value)))
    return members


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    if len(code) > 1:
        return chr(int(code[1:], 16))
    return {"n": "\n", "r": "\r", "t": "\t"}.get(code, code)
