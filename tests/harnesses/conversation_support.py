"""A script that shows a conversation's history, and a stand-in with a home of its own."""

import pytest

from nursery_agents.acp.profile import Profile
from nursery_agents.acp.profiles import PROFILES
from nursery_agents.acp.session_files import SessionFiles
from tests.harnesses.support import STAND_IN
from tests.support import bash

KEEP_BOTH = "sed -i '/^[<=>]/d' a.txt"


def recount(request):
    """Run each message that begins with `$` once, and answer with the messages' first lines."""
    firsts = [message.strip().splitlines()[0] for message in request.user_messages]
    commands = [
        KEEP_BOTH if "being merged" in each else each[1:] for each in firsts if is_job(each)
    ]
    done = len(request.tool_results)
    return bash(commands[done]) if done < len(commands) else "|".join(firsts)


def is_job(line):
    return line.startswith("$") or "being merged" in line


class StandInFiles(SessionFiles):
    def place_for(self, session_id):
        return session_id

    def ends_turn(self, entry):
        return entry.get("role") == "assistant"


class ProfileWithHome(Profile):
    def prepare(self, start):
        self.home = start.scratch / "home"
        self.home.mkdir()
        start.set_variables({"STAND_IN_HOME": str(self.home)})
        start.forward(name for name in start.env if name.startswith("STAND_IN_"))

    def session_files(self):
        return StandInFiles(self.home)


@pytest.fixture
def private_home(monkeypatch):
    """Treat the stand-in as Claude Code and Codex are treated."""
    monkeypatch.setitem(PROFILES, STAND_IN, ProfileWithHome)


@pytest.fixture
def own_folder(tmp_path_factory, monkeypatch):
    """Let the stand-in keep its sessions by itself, as an unknown agent does."""
    folder = tmp_path_factory.mktemp("sessions")
    monkeypatch.setenv("STAND_IN_HOME", str(folder))
    return folder


@pytest.fixture(params=["private_home", pytest.param("own_folder", marks=pytest.mark.extended)])
def either_way(request):
    request.getfixturevalue(request.param)
