"""Reading task files, and filling a row's fields into templates."""

import gzip
import io
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nursery_agents.batch import _rows
from nursery_agents.batch._glob import Exclusions, glob_rows
from nursery_agents.batch._row import InputError, Row
from nursery_agents.batch._rows import read_rows
from nursery_agents.batch._template import Template

CLEAN = 'key,prompt\n007,"Fix a, b; and ""c"""\nx,"Two\nlines é"\n'
TASKS = [("007", 'Fix a, b; and "c"'), ("x", "Two\nlines é")]


def read(text, fields=("prompt",), **options):
    return read_rows(
        io.BytesIO(text if isinstance(text, bytes) else text.encode()), fields, **options
    )


@pytest.mark.parametrize("form", ["csv", None])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        'key;prompt\n007;"Fix a, b; and ""c"""\nx;"Two\nlines é"\n',
        'key\tprompt\n007\tFix a, b; and "c"\nx\t"Two\nlines é"\n',
        'sep=;\nPrompt;;\n"Q3" work, final;;\n;;\n;KEY; Prompt \n;007;"Fix a, b; and ""c"""\n'
        ';;\n\n;x; "Two\nlines é";\n',
        f"```csv\n{CLEAN}```\n",
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace("x,", "key,prompt\nx,"),
    ],
)
def test_csv_as_it_is_saved(text, form):
    assert [(row["key"], row["prompt"]) for row in read(text, format=form)] == TASKS


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff{"key": "a", "Prompt": "b\u2028c"}\r\n\r\n{}\r\n',
        '\n```json\n{"key": "a", "prompt": "b\u2028c"}\n```',
        '[\n  {\n    "key": "a",\n    "prompt": "b\u2028c"\n  }\n]',
    ],
)
def test_json_as_it_is_saved(text):
    assert [(row["key"], row["prompt"]) for row in read(text)] == [("a", "b\u2028c")]


def test_a_lone_column_and_plain_lines_keep_their_commas():
    assert [row["prompt"] for row in read('Title\nprompt\na, b; c\n"d"\n', format="csv")] == [
        *("a, b; c", "d")
    ]
    rows = read('\ufeffa, "b\r\n\r\npath\r\n[x] c', ["path"])
    assert [(row.number, row["path"]) for row in rows] == [(1, 'a, "b'), (3, "path"), (4, "[x] c")]


@pytest.mark.parametrize(
    ("text", "form", "words"),
    [
        ("key,prompt\na,b, c\n", "csv", "row 2 has more cells"),
        ('key,prompt\na,"b\nc,d\n', "csv", "row 2 has a double quote"),
        (
            "key,task\na,b\n",
            "csv",
            "no header names the column 'prompt'. Its first line is: key,task",
        ),
        ("prompt\nok\né\n".encode("cp1252"), "csv", "row 3 is not UTF-8"),
        ("prompt\n".encode("utf-16-le"), None, "not text in UTF-8"),
        ('{"prompt": "a"}\n{"prompt": "b",}', None, "row 2 is not JSON"),
        ('{"prompt": "a", "prompt": "b"}', None, "same name twice"),
        ('{"prompt": "a"}\n3', None, "row 2 is not a JSON object"),
        ('{"prompt": "a"}\n```', None, "row 2 is a Markdown fence"),
        (gzip.compress(b"a" * 100, mtime=0)[:-9], None, "damaged or cut short"),
        ('{"a":' * 100_000, None, "row 1 cannot be read"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_ambiguous_file_is_refused_with_the_reason(text, form, words):
    with pytest.raises(InputError, match=words):
        read(text, format=form)


def test_a_file_has_a_limit_on_its_rows_and_bytes(monkeypatch):
    monkeypatch.setattr(_rows, "MAX_ROWS", 2)
    monkeypatch.setattr(_rows, "MAX_BYTES", 10)
    for text, words in (("a\nb\nc", "over 2 rows"), ("a" * 11, "MiB")):
        with pytest.raises(InputError, match=words):
            read(text)


def test_a_packed_file_has_the_same_limit_once_it_is_unpacked(monkeypatch):
    monkeypatch.setattr(_rows, "MAX_BYTES", 100)
    assert len(read(gzip.compress(b"a\n" * 50))) == 50
    with pytest.raises(InputError, match="MiB"):
        read(gzip.compress(b"a\n" * 51))


def test_a_glob_gives_each_file_once(tmp_path):
    (tmp_path / "d.py").mkdir()
    for name in ("b.py", "-a.py", "d.py/c.py"):
        (tmp_path / name).touch()
    paths = [
        row["path"]
        for row in glob_rows(["**/*.py", "b.*"], tmp_path, Exclusions((), tmp_path, None))
    ]
    assert paths == ["./-a.py", "b.py", "d.py/c.py"]


def test_only_names_in_braces_are_fields():
    template = Template('{File Name} {n} {gone?} {{n}} {"a": {"b": 1}} ${HOME} x{2}')
    row = Row(4, {"file_name": "{n}", "n": 0})
    assert template.fill(row) == '{n} 0  {n} {"a": {"b": 1}} ${HOME} x{2}'
    with pytest.raises(InputError, match="row 4, field 'n': it is empty"):
        template.fill(Row(4, {"file_name": "a", "n": " "}))


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*"'\"\\`*; \n#a", "$(echo x)", "$1", "{v}"]), max_size=8))
def test_a_value_is_text_wherever_it_stands_in_a_command(pieces):
    value = "".join(["v", *pieces, "v"])
    shell = """printf '<%s>' {v} "{v}" '{v}' \\"{v} "it's {v}" "$(printf %s {v} "{v}")" '\\'{v}"""
    printed = subprocess.check_output(Template(shell).command(Row(1, {"v": value})), text=True)
    expected = [value, value, value, f'"{value}', f"it's {value}", value * 2, f"\\{value}"]
    assert printed == "".join(f"<{each}>" for each in expected)
