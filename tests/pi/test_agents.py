"""Named agents: their files, which are found, and how they change a task."""

import json
import os
from contextlib import asynccontextmanager
from pathlib import Path

import attrs
import pytest

from nursery_agents import Budget, ChildRunner, Persistent, Task, Timeouts, Worktree
from nursery_agents._values.start_errors import CannotStartError
from nursery_agents.pi.agent_folders import MAX_FILE_BYTES
from nursery_agents.pi.agents import Catalogue
from nursery_agents.pi.settings import Settings
from nursery_agents.runners import Settled
from nursery_agents.testing import Call, ScriptedRunner
from tests.command_line import cli
from tests.pi.set_up import HOST, on_both, table_on_both
from tests.support import HANG, bash, fake, relay, run_one

CLEAN = """\
---
name: reviewer
description: Reviews a change
model: scripted/scripted-1
thinking: off
tools: read, grep, bash
excludeTools: bash
systemPromptMode: replace
inactivityTimeout: 60
timeoutMs: 900000
colour: {unknown: [keys, pass]}
---
You review.

---
Be blunt, é.
"""


def save(text, name="reviewer.md", folder=None):
    path = Path(folder or Path(os.environ["PI_CODING_AGENT_DIR"], "agents"), name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def catalogue(*args, cwd="."):
    return Catalogue(Settings(args, os.environ, Path(cwd).absolute()))


def front(lines):
    return f"---\nname: reviewer\n{lines}\n---\nBody"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff\r\n \r\n" + CLEAN.replace("\n", "\r\n") + "\r\n\r\n",
        CLEAN.replace("\nm", "\n\nm").replace("---\nn", "---  \n\nn").replace("-\nY", "- \n\n\nY"),
        CLEAN.rstrip(),
        CLEAN.replace(": ", ":\xa0"),
        CLEAN[: CLEAN.index("thinking")].replace("name", "Name").replace("model", "MODEL")
        + CLEAN[CLEAN.index("thinking") : CLEAN.index("You")].upper()
        + CLEAN[CLEAN.index("You") :],
        CLEAN.replace("read, grep, bash", "[Read, 'grep', bash]"),
        CLEAN.replace(" read, grep, bash", "\n  - read  # why\n  - grep\n  - bash"),
        CLEAN.replace("read, grep, bash", '"read;grep bash, read,"'),
        CLEAN.replace("excludeTools", "disallowed_tools").replace(
            "systemPromptMode", "prompt_mode"
        ),
        CLEAN.replace("tools:", "allowed-tools:").replace("900000", '"900_000"'),
        CLEAN.replace("name: reviewer\n", "").replace("Reviews a", ">\n  Reviews\n  a"),
    ],
)
def test_a_file_as_people_save_it_loads_like_a_clean_one(text):
    file = save(text)
    assert attrs.asdict(catalogue().find("Reviewer"), recurse=False) == {
        "name": "reviewer",
        "file": file,
        "description": "Reviews a change",
        "model": "scripted/scripted-1",
        "thinking": "off",
        "tools": ("read", "grep"),
        "excluded_tools": ("bash",),
        "timeouts": Timeouts(idle=60, run=900),
        "body": "You review.\n\n---\nBe blunt, é.",
        "replaces_prompt": True,
        "budget": None,
    }


@pytest.mark.parametrize(
    ("lines", "tools"),
    [
        ("", None),
        ("tools: all", None),
        ("tools: []", ()),
        ("tools: None", ()),
        ("tools: read\nnoTools: True", ()),
        ("tools: read\nno_tools: false", ("read",)),
        ("tools: bash\nexcludeTools: [Bash]", ()),
        ("tools: myTool\nexcludeTools: lsp\ntoolDescriptionMode: compact", ("myTool",)),
    ],
)
def test_tool_lists(lines, tools):
    save(front(lines))
    assert catalogue().find("reviewer").tools == tools


def load(lines):
    save(front(lines))
    return catalogue().find("reviewer")


@pytest.mark.parametrize(
    "lines",
    [
        "readonly: true",
        "Read-Only: 'YES'",
        "read_only\u200b: on",
        "permissionMode: plan",
        "approval_mode: Plan",
        "sandbox_mode: read-only",
        "mode: Plan.",
        "readonly: true\ntools: all\npermissionMode: bypassPermissions",
        "readonly: false\npermissionMode: plan",
        "readonly: true\ntools: read, bash, grep, deploy, find, ls, write",
    ],
)
def test_ways_to_say_read_only(lines):
    assert load(lines).tools == ("read", "grep", "find", "ls")


@pytest.mark.parametrize(
    ("lines", "lost"),
    [
        ("permission: {bash: deny, read: allow}", {"bash"}),
        ("permission:\n  Edit: DENY\n  webfetch: deny", {"edit", "write"}),
        ("permission:\n  '*': allow\n  bash: {'*': deny}\n  task: deny", {"bash", "subagent"}),
        ("permissions:\n- {action: shell, resource: '*', effect: deny}", {"bash"}),
        ("blockedTools: [Bash]\npermission: {glob: deny}", {"bash", "find"}),
        ("disallowedTools: run_shell_command, WriteFile, Agent", {"bash", "write", "subagent"}),
        ("forbidden_tools: apply_patch", {"edit", "write"}),
    ],
)
def test_ways_to_deny_a_tool(lines, lost):
    every = {"read", "bash", "edit", "write", "grep", "find", "ls", "subagent"}
    assert set(load(lines).excluded_tools) & every == lost
    assert set(load(f"{lines}\ntools: {', '.join(every)}").tools) == every - lost


@pytest.mark.parametrize(
    ("lines", "budget", "seconds"),
    [
        ("maxTurns: 1", Budget(turns=1), None),
        ("max_turns: '30'\ntimeout_mins: 5", Budget(turns=30), 300),
        ("steps: 5\nmaxBudgetUsd: 0.5", Budget(turns=5, cost=0.5), None),
        ("timeoutMs: 90000\ntimeout_seconds: 20", None, 20),
    ],
)
def test_ways_to_limit_a_run(lines, budget, seconds):
    agent = load(lines)
    assert (agent.budget, agent.timeouts.run) == (budget, seconds)


@pytest.mark.parametrize(
    "lines",
    [
        "readonly: false\npermissionMode: acceptEdits\nmode: subagent\nmax_turns: 0",
        "permission: allow\nhooks: {}\nisolation: off\nenabled: true\ndisable: false",
        "permission: {bash: {'git *': allow}}\nextensions: true\nagents: ['*']\nkind: local",
        "permission:\nblockedTools: []\ndisable-model-invocation: false\nallowWrite: true",
        "color: red\nnotes: x\nlimitations: x\ncandidate: x\ntask: review\nagent: x\nskills: a",
        "inheritSkills: false\nacceptanceRole: read-only\nallowNestedSubagents: false",
    ],
)
def test_values_that_restrict_nothing_load(lines):
    assert load(lines) == load("")


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("readonly: maybe", "one of true"),
        ("readonly: [true]", "one value"),
        ("raedonly: true", "did you mean readonly?"),
        ("is_read_only: true", "did you mean readonly?"),
        ("permisionMode: plan", "did you mean permissionMode?"),
        ("permissionMode: paln", "cannot be 'paln'"),
        ("permissionMode: dontAsk", "cannot be 'dontAsk'"),
        ("sandbox_mode: workspace-write", "cannot be 'workspace-write'"),
        ("permission: deny", "denies every tool"),
        ("permission: {'*': deny, read: allow}", "denies every tool"),
        ("permission: {bash: ask}", "`approve`"),
        ("permission: {bash: }", "allow or deny"),
        ("permission: {bash: dney}", "one of allow"),
        ("permission: {bahs: deny}", "did you mean 'bash'?"),
        ("permission: {bash: {'rm *': deny}}", "only a whole tool"),
        ("permission: {external_directory: deny}", "only a whole tool"),
        ("permissions: {deny: [Bash]}", "one value"),
        ("permissions: [read]", "key: value"),
        ("permissions: [{action: shell, effect: deny}]", "action, resource and effect"),
        ("bash: deny", "name the tool in excludeTools"),
        ("write: false", "name the tool in excludeTools"),
        ("blokedTools: bash", "did you mean excludeTools?"),
        ("blockedTools: mcp__github", "is a server"),
        ("maxTurn: 1", "did you mean maxTurns?"),
        ("maxTurns: 1.5", "whole number"),
        ("maxTurns: -1", "above 0"),
        ("maxTurns: " + "9" * 5000, "above 0"),
        ("timeout: 5", "has a unit"),
        ("hooks: {PreToolUse: [{matcher: Bash}]}", "`approve`"),
        ("isolation: worktree", "give the task a worktree"),
        ("extensions:", "--no-extensions"),
        ("isolated: true", "--no-extensions"),
        ("enabled: false", "to use the agent"),
        ("disable: true", "to use the agent"),
        ("agents: []", "cannot be kept"),
        ("allowedAgents: scout", "cannot be kept"),
        ("maxSubagentDepth: 0", "cannot be kept"),
        ("toolBudget: {hard: 5}", "cannot be kept"),
        ("toolTimeoutMs: 5", "cannot be kept"),
        ("disable-model-invocation: true", "cannot be kept"),
        ("allow_write: false", "cannot be kept"),
        ("DENIED_PATHS: [.env]", "cannot be kept"),
    ],
    ids=lambda value: value[:40],
)
def test_a_restriction_that_cannot_be_kept_breaks_the_file(lines, words):
    with pytest.raises(CannotStartError, match=r"is broken: .*reviewer\.md:3: ") as caught:
        load(lines)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (front("tools:"), 3, "is empty"),
        (front("tools: {read: true}"), 3, "must be names"),
        (front("tools: [[read]]"), 3, "must be names"),
        (front("tools: Bash(git:*)"), 3, "not a tool's exact name"),
        (front("tools: +read"), 3, "not a tool's exact name"),
        (front("tools: *"), 3, "needs quotes"),
        (front("tools: [read\nmodel: m"), 3, "not YAML"),
        (front("tools:read\nmodel: m"), 3, "not YAML"),
        (front("model: m\n tools: read"), 4, "not YAML"),
        (front("tools: read\nTools: bash"), 4, "repeats tools from line 3"),
        (front("tool: read"), 3, "did you mean tools?"),
        (front("excludedTools: bash"), 3, "did you mean excludeTools?"),
        (front("x: &x {tools: read}\n<<: *x"), 4, "not supported"),
        (front("noTools: maybe"), 3, "one of true"),
        (front("excludeTools: wirte"), 3, "did you mean 'write'?"),
        (front("excludeTools: mcp__*"), 3, "not a tool's exact name"),
        (front("excludeTools: all"), 3, "noTools"),
        (front("thinking: hard"), 3, "one of off"),
        (front("prompt_mode: merge"), 3, "one of append"),
        (front("inactivityTimeout: 10m"), 3, "number of seconds"),
        (front("timeoutMs: 0"), 3, "above 0"),
        (front("model: [a]"), 3, "one value"),
        ("\n\n" + front("model: Use when: asked"), 5, "needs quotes"),
        (front("description: Use when: asked\n  tools: read"), 4, "not YAML"),
        (front("description: Use when:\n  you are asked\nthinking: hard"), 5, "one of off"),
        (front("access: read-only"), 3, "write readonly: true"),
        (front("writable: false"), 3, "cannot be kept"),
        (front("x: \x01"), 3, "not YAML"),
        (front("x: " + "[" * 10_000), 2, "nested too deeply"),
        (front("x: " + "y" * 100_000), 2, "over 65,536 characters"),
        (front("x" * 101 + ": y"), 3, "key of over 100 characters"),
        (front("x:\n" + "- " * 5000), 2, "nested too deeply"),
        ("---\n" + front("readonly: true"), 5, "outside the front matter"),
        (front("---\n\npermission:\n  bash: deny"), 7, "outside the front matter"),
        ("---\n- a list\n---\n", 2, "key: value"),
        ("---\ntools: read\nBody", 1, "no closing line"),
        ("\n# Title\n" + front("tools: read"), 2, "must begin with front matter"),
        ("", 1, "must begin with front matter"),
        (front("description: é").encode("cp1252"), 3, "not UTF-8"),
        (CLEAN.encode("utf-16"), 1, "not UTF-8"),
    ],
    ids=lambda value: repr(value)[:60],
)
def test_a_broken_file_is_named_with_its_line_and_hides_no_other(text, line, words):
    file = save(text)
    save("---\n---\nFine", "other.MD")
    found = catalogue()
    assert [agent.name for agent in found.agents] == ["other"]
    [problem] = found.problems
    assert problem.startswith(f"{file}:{line}: ")
    assert words in problem
    with pytest.raises(CannotStartError, match="is broken"):
        found.find("reviewer")


@pytest.mark.parametrize(
    "description",
    [
        "Use when: the user asks",
        "Use it for these:",
        '"Deep" reviews: é, \\n and \U0001f50d',
        "[beta] Reviews",
        "`git diff` reader",
        "Reviews. Examples: <example>\n  Context: a change\n  user: 'Look'\n  </example>",
    ],
)
def test_a_description_needs_no_quotes(description):
    agent = load(f"description: {description}\nargument-hint: [file] [line]\ntools: read")
    assert (agent.description, agent.tools) == (" ".join(description.split()), ("read",))


async def test_claude_codes_tools_are_pis_and_the_command_names_the_others():
    assert load("tools: Read, Glob, LS, MultiEdit, Edit").tools == ("read", "find", "ls", "edit")
    assert load("tools: Glob, MultiEdit, Bash\nreadonly: true").tools == ("find",)
    assert load("tools: Read, Glob, Edit\nexcludeTools: find, MultiEdit").tools == ("read",)
    save("---\ntools: Read, WebFetch, run_shell_command\n---\n", "web.md")
    code, _, err = await cli("agents")
    [warning] = err.splitlines()
    assert (code, "agent 'web' cannot run unless" in warning) == (0, True)
    assert warning.endswith(": WebFetch, run_shell_command (Pi has bash)")


def test_agents_in_subfolders_are_found_and_other_files_are_not():
    pack = save("---\n---\nScout", "pack/scout.md").parent
    save("\ufeff\r\n---\r\n---\r\nDeep", "pack/a/b/deep.md")
    save("# About this pack", "pack/README.md")
    for name in (".git/x.md", "commands/x.md", "pdf/SKILL.md", "pdf/more/x.md"):
        save("---\n---\n", f"pack/{name}")
    (pack / "loop").symlink_to(pack.parent)
    (pack.parent / "linked").symlink_to(save("---\n---\n", "far.md", "away").parent.absolute())
    found = catalogue()
    assert ([agent.name for agent in found.agents], found.problems) == (
        ["deep", "far", "scout"],
        [],
    )
    save("---\n---\n", "second/scout.md")
    with pytest.raises(CannotStartError, match="have the same name"):
        catalogue().find("scout")


@pytest.mark.parametrize("args", [[], ["--approve"]])
@pytest.mark.parametrize("folder", [None, ".pi/agents"])
@pytest.mark.parametrize("lines", ["tools: bash", "tools:"])
def test_an_agent_in_a_subfolder_takes_no_name_that_is_in_use(args, folder, lines):
    file = save(front("tools: read"))
    save(front(lines), "pack/reviewer.md", folder)
    assert catalogue(*args).find("reviewer").file == file


@pytest.mark.parametrize("name", ["reviewer.md", "pack/reviewer.md"])
def test_the_users_agent_in_a_subfolder_does_not_stand_in_for_the_projects(name):
    save(front(""), "pack/reviewer.md")
    save(front("tools: read"), name, ".pi/agents")
    assert catalogue("--approve").find("reviewer").tools == ("read",)
    with pytest.raises(CannotStartError, match="is ambiguous"):
        catalogue().find("reviewer")


def test_odd_files():
    folder = save(CLEAN, "a.md").parent
    save(CLEAN.replace("name: reviewer", "name: Reviewer"), "b.md")
    save(b"\0", "._a.md")
    save("x" * (MAX_FILE_BYTES + 1), "huge.md")
    os.mkfifo(folder / "pipe.md")
    (folder / "link.md").symlink_to("nowhere")
    found = catalogue()
    assert found.agents == []
    names = [Path(problem.split()[0].rstrip(":")).name for problem in found.problems]
    assert names == ["huge.md", "link.md", "pipe.md", "a.md"]
    assert "have the same name" in found.problems[-1]


@pytest.mark.parametrize(
    ("saved", "default", "args", "trusted"),
    [
        ({}, "ask", [], False),
        ({"repo": True}, "never", [], True),
        ({".": True}, "ask", [], True),
        ({".": True, "repo": False}, "always", [], False),
        ({"repo": True, "repo/src": False}, "ask", [], False),
        ({"repo/src": True}, "ask", [], False),
        ({"repo": "true"}, "ask", [], False),
        ({}, "always", [], True),
        ({}, "ask", ["--approve"], True),
        ({"repo": True}, "always", ["-a", "--no-approve"], False),
    ],
)
def test_a_projects_agents_need_the_users_trust(saved, default, args, trusted, tmp_path):
    home = save(front("description: user")).parent.parent
    save(json.dumps({str(tmp_path / k): v for k, v in saved.items()}), "trust.json", home)
    save(json.dumps({"defaultProjectTrust": default}), "settings.json", home)
    save(front("description: project"), folder="repo/.pi/agents")
    save('{"defaultProjectTrust": "always"}', "settings.json", "repo/.pi")
    for name in ("src", ".git"):
        Path("repo", name).mkdir()
    found = catalogue(*args, cwd="repo/src")
    assert found.descriptions == ({"reviewer": "project"} if trusted else {})
    assert (found.untrusted is None) == trusted


def test_approval_does_not_reach_a_shared_folder_above():
    save(front(""), folder=".pi/agents")
    Path("scratch").mkdir()
    assert catalogue("--approve").find("reviewer").body == "Body"
    with pytest.raises(CannotStartError, match="not trusted"):
        catalogue("--approve", cwd="scratch").find("reviewer")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("reviewer.md", "---\n\ntools: {}\n---\n"),
        ("mine.md", front("model: Use when: asked")),
        ("mine.md", '---\r\nName: "Reviewer" # ours\r\nx: é\r\n---\r\n'.encode("cp1252")),
    ],
)
def test_the_users_agent_does_not_stand_in_for_the_projects_broken_one(file, text):
    save(front(""))
    save(text, file, ".pi/agents")
    found = catalogue("--approve")
    assert found.agents == []
    with pytest.raises(CannotStartError, match=f"is broken: .*/agents/{file}:3"):
        found.find("reviewer")
    with pytest.raises(CannotStartError, match=r"Did you mean '[Rr]eviewer'"):
        found.find("reveiwer")


def test_only_a_name_that_an_untrusted_project_has_too_is_ambiguous():
    for name in ("reviewer", "scout", "same"):
        save("---\n---\nMine", f"{name}.md")
    save('---\n"Name": REVIEWER\n---\nTheirs', "other.md", ".pi/agents")
    save("---\n---\nMine", "same.md", ".pi/agents")
    found = catalogue()
    assert [agent.name for agent in found.agents] == ["same", "scout"]
    assert ["'reviewer' is ambiguous" in problem for problem in found.problems] == [True]


def test_the_users_agent_does_not_stand_in_for_a_folder_that_cannot_be_read(monkeypatch):
    def iterdir(folder, iterdir=Path.iterdir):
        if folder.match(".pi/agents"):
            raise PermissionError(13, "Permission denied")
        return iterdir(folder)

    save(front(""))
    save(front("tools: read"), folder=".pi/agents")
    monkeypatch.setattr(Path, "iterdir", iterdir)
    with pytest.raises(CannotStartError, match=r"ambiguous.*cannot be read"):
        catalogue("--approve").find("reviewer")


@table_on_both(["worktree"], [None, Worktree()])
async def test_a_projects_agent_is_used_if_trusted_and_is_otherwise_ambiguous(
    kind, worktree, pi, repository
):
    file = save(front("tools: read"), folder=".pi/agents").absolute()
    task = Task("task", agent="reviewer", cwd="sub", worktree=worktree)
    async with pi.open(lambda request: "ok", kind=kind) as (supervisor, model):
        save(front(""), folder=model.agent_dir / "agents")
        refused = await supervisor.run(task)
        save(json.dumps({os.getcwd(): True}), "trust.json", model.agent_dir)
        trusted = await supervisor.run(task)
    assert (refused.stop_reason, "is ambiguous" in refused.error) == ("spawn_error", True)
    assert trusted.check().task.agent_file == str(file)
    assert [request.tools for request in model.requests] == [("read",)]


async def test_a_batch_with_an_ambiguous_agent_is_refused_with_its_input():
    save(front(""))
    save(front("tools: read"), folder=".pi/agents")
    code, _, err = await cli("batch", "--agent", "reviewer", stdin=b"task")
    assert (code, "is ambiguous" in err) == (2, True)


@on_both(sample=HOST)
async def test_an_agent_that_another_tools_key_restricts_cannot_write(kind, pi):
    restrictions = [
        "readonly: true",
        "permissionMode: plan",
        "permission: {bash: deny, edit: deny}",
        "blockedTools: run_shell_command, write_file, replace",
        "sandbox: true",
    ]
    script = relay(bash("touch by-bash"), Call("write", {"path": "by-write", "content": ""}))
    async with pi.open(script, kind=kind) as (supervisor, model):
        outcomes = []
        for line in restrictions:
            save(front(line), folder=model.agent_dir / "agents")
            outcomes.append((await supervisor.run(Task("task", agent="reviewer"))).stop_reason)
        assert list(Path().glob("by-*")) == []
        save(front("readonly: false"), folder=model.agent_dir / "agents")
        await supervisor.run(Task("task", agent="reviewer"))
    assert outcomes == [*["finished"] * 4, "spawn_error"]
    assert len(list(Path().glob("by-*"))) == 2


@on_both(sample=HOST)
async def test_agents_reach_the_model_and_the_tasks_own_fields_win(pi, kind):
    async with pi.open(lambda request: "ok", kind=kind) as (supervisor, model):
        folder = model.agent_dir / "agents"
        file = save(CLEAN, folder=folder)
        save("---\ndisallowed_tools: Bash, write\n---\nYou plan.", "planner.md", folder)
        own = {"tools": ["bash"], "system_prompt": "Be kind.", "timeouts": Timeouts(run=70)}
        results = [
            await supervisor.run(Task("task", agent=name, **fields))
            for name in ("reviewer", "planner")
            for fields in ({}, own)
        ]
        unknown = await supervisor.run(Task("task", agent="reveiwer"))

    tools = [request.tools for request in model.requests]
    assert tools == [("read", "grep"), ("bash",), ("read", "edit"), ("bash",)]
    phrases = ["coding agent harness", "You review.", "You plan.", "Be kind."]
    assert [[r.system_prompt.count(phrase) for phrase in phrases] for r in model.requests] == [
        [0, 1, 0, 0],
        [0, 1, 0, 1],
        [1, 0, 1, 0],
        [1, 0, 1, 1],
    ]
    limits = [(r.task.timeouts["idle"], r.task.timeouts["run"]) for r in results]
    assert limits == [(60, 900), (60, 70), (600, 7200), (600, 70)]
    assert (results[0].task.agent, results[0].task.agent_file) == ("reviewer", str(file))
    assert unknown.stop_reason == "spawn_error"
    assert "Did you mean 'reviewer'?" in unknown.error


async def test_an_agents_model_and_thinking_are_defaults():
    save(CLEAN)
    runner = fake("accept(); say(' '.join(sys.argv)); settle()")
    plain = await run_one(runner, Task("task", agent="reviewer"))
    own = await run_one(runner, Task("task", agent="reviewer", model="m", thinking="low"))
    assert "--model scripted/scripted-1 --thinking off" in plain.output
    assert "--model m --thinking low" in own.output


async def test_an_agents_timeout_is_in_force(autojump_clock):
    save(CLEAN)
    result = await run_one(ScriptedRunner({"task": HANG}), Task("task", agent="reviewer"))
    assert (result.stop_reason, "no progress for 60 s " in result.error) == ("idle_timeout", True)


@pytest.mark.parametrize("fields", [{"agent": "reviewer"}, {"context": Persistent("s")}])
async def test_a_runner_that_would_ignore_an_agent_or_context_does_not_get_to(fields):
    class Unaware(ChildRunner):
        name = "unaware"

        @asynccontextmanager
        async def open(self, launch):
            yield None
            launch.report(Settled("finished"))

    result = await run_one(Unaware(), Task("task", **fields))
    assert (result.stop_reason, "'unaware' takes no" in result.error) == ("spawn_error", True)


async def descend(monkeypatch, agent, **variables):
    save(front(""))
    for name, value in variables.items():
        monkeypatch.setenv(f"PI_SUBAGENT_{name}", value)
    names = ["DEPTH", "MAX_DEPTH", "STACK", "PREVENT_CYCLES"]
    source = f"accept(); say(' '.join(os.environ['PI_SUBAGENT_' + n] for n in {names})); settle()"
    return await run_one(fake(source), Task("task", agent=agent))


@pytest.mark.parametrize(
    ("agent", "variables", "seen"),
    [
        (None, {}, "1 3 [] 1"),
        ("Reviewer", {"DEPTH": "2", "STACK": '["scout"]'}, '3 3 ["scout", "reviewer"] 1'),
        (None, {"DEPTH": "3", "MAX_DEPTH": " 4", "STACK": ""}, "4 4 [] 1"),
        (
            "reviewer",
            {"STACK": '["reviewer"]', "PREVENT_CYCLES": "False"},
            '1 3 ["reviewer", "reviewer"] 0',
        ),
    ],
)
async def test_a_child_is_one_level_deeper(agent, variables, seen, monkeypatch):
    assert (await descend(monkeypatch, agent, **variables)).output == seen


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"DEPTH": "3"}, "PI_SUBAGENT_MAX_DEPTH is 3"),
        ({"MAX_DEPTH": "0"}, "PI_SUBAGENT_MAX_DEPTH is 0"),
        ({"STACK": '["reviewer", "scout"]'}, "reviewer > scout > reviewer is a cycle"),
        ({"DEPTH": "-1"}, "PI_SUBAGENT_DEPTH must"),
        ({"STACK": "scout"}, "JSON array"),
        ({"PREVENT_CYCLES": "maybe"}, "true or false"),
    ],
)
async def test_depth_and_cycles_are_refused(variables, words, monkeypatch):
    result = await descend(monkeypatch, "reviewer", **variables)
    assert (result.stop_reason, words in result.error) == ("delegation_refused", True)


async def test_the_agents_command():
    file = save(CLEAN.replace("Reviews a change", '"[bold]\\e]0;x"'))
    broken = save(front("thinking: hard"), "broken.md")
    save("---\n---\n", "local.md", ".pi/agents")
    code, out, err = await cli("agents")
    assert (code, "local" in out, "\x1b" in out) == (0, False, False)
    assert r"[bold]\x1b]0;x" in out
    assert f"{broken}:3: thinking must be" in err
    assert "not trusted" in err
    local, reviewer = json.loads((await cli("agents", "--json", "--approve"))[1])
    assert (local["name"], local["tools"]) == ("local", None)
    assert (reviewer["file"], reviewer["tools"]) == (str(file), ["read", "grep"])
