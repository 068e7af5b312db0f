"""Reading and restoring an agent's own file of its session, with no process."""

import json

import pytest

from nursery_agents._values.start_errors import CannotStartError
from nursery_agents.acp.claude.sessions import ClaudeSessionFiles
from nursery_agents.acp.codex.sessions import CodexSessionFiles
from nursery_agents.acp.saved_session import as_line
from nursery_agents.runners._acp import agents_file
from nursery_agents.runners._acp.agents_file import AgentsFile


def message(kind, block="text", **more):
    return {"type": kind, "uuid": "u", "message": {"content": [{"type": block}]}, **more}


def lines(*entries):
    return b"".join(map(as_line, entries))


def restored(files, *entries, instructions=None):
    file = AgentsFile(files)
    file.restore("id", [(as_line(entry), entry) for entry in entries], instructions)
    return file, files.home / files.place_for("id")


def test_only_whole_new_lines_of_the_conversation_are_read(tmp_path):
    old = [message("user"), message("assistant")]
    state = [{"type": "cost-state"}, {"type": "worktree-state"}]
    file, path = restored(ClaudeSessionFiles(tmp_path), *old, *state)
    assert path.read_bytes() == lines(*old)
    assert (file.read("id", is_whole=True).lines, file.has_grown) == (lines(*old), False)

    call = [message("user"), message("assistant", "tool_use")]
    aside = message("assistant", isSidechain=True)
    forged = {"type": "acp_session", "uuid": "u", "cwd": "/"}
    answer = lines(message("assistant"))
    with open(path, "ab", buffering=0) as stream:
        stream.write(lines(*call, aside, forged, *state) + b"[]\n" + answer[:9])
        assert file.read("id", is_whole=False) == (lines(*call, aside), False)
        assert (file.has_grown, file.is_turn_over) == (True, False)
        stream.write(answer[9:])
    assert (file.read("id", is_whole=False), file.is_turn_over) == ((answer, False), True)


def test_a_file_that_the_agent_has_rewritten_is_read_whole(tmp_path, monkeypatch):
    file, path = restored(ClaudeSessionFiles(tmp_path), message("user"), message("assistant"))
    path.write_bytes(lines(message("user"), message("user"), message("user")))
    assert file.read("id", is_whole=False) == (path.read_bytes(), True)
    monkeypatch.setattr(agents_file, "MAX_SESSION_BYTES", 100)
    with pytest.raises(CannotStartError, match="over 100 bytes"):
        file.read("id", is_whole=False)
    path.write_bytes(b"")
    with pytest.raises(CannotStartError, match="no messages"):
        file.read("id", is_whole=False)


def test_a_folder_that_has_become_a_link_is_not_followed(tmp_path):
    file, path = restored(ClaudeSessionFiles(tmp_path / "home"), message("user"))
    path.parent.rename(tmp_path / "outside")
    path.parent.symlink_to(tmp_path / "outside")
    with pytest.raises(FileNotFoundError):
        file.read("id", is_whole=True)


def test_codex_is_told_of_new_instructions_in_an_entry_that_is_saved(tmp_path):
    ended = {
        "timestamp": "t",
        "ordinal": 7,
        "type": "event_msg",
        "payload": {"type": "task_complete"},
    }
    file, _ = restored(CodexSessionFiles(tmp_path), ended, instructions="Be brief.")
    entry = json.loads(file.read("id", is_whole=False).lines)
    assert (entry["ordinal"], entry["payload"]["role"], file.is_turn_over) == (
        8,
        "developer",
        False,
    )
    assert entry["payload"]["content"][0]["text"].endswith("Be brief.")
