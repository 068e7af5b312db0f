"""A task's own skills and base prompt, and a task without Pi's instruction files."""

import itertools
import re
from pathlib import Path

import pytest

from nursery_agents import Continued, Task, Worktree
from nursery_agents.testing import Call
from tests.exhaustive import extended_if, other_versions
from tests.pi.set_up import HOST, PROCESS, assert_refused, extended, trust, write
from tests.support import PINNED, by_prompt, git, real_pi, relay, subagent
from tests.workspace.support import COMMIT, sh

TURNS = itertools.count()


def everywhere(*kinds):
    """Run a test on both runners and each Pi. `make test` has only `kinds`, on the pinned Pi."""
    pinned = [(PINNED, k) if k in kinds else extended(PINNED, k) for k in (PROCESS, HOST)]
    others = [extended_if(*case) for case in other_versions((PROCESS, HOST), next(TURNS))]
    return pytest.mark.parametrize(("pi", "kind"), [*pinned, *others], indirect=["pi"])


@pytest.fixture
def pi(request):
    return real_pi(getattr(request, "param", PINNED))


def write_skill(folder, mark, more=""):
    write(
        f"{folder}/SKILL.md",
        f"---\nname: {Path(folder).name}\ndescription: MARK_{mark}\n{more}---\nHow to {mark}.",
    )


def marks(request):
    return " ".join(sorted(set(re.findall(r"MARK_(\w+)", request.system_prompt)))) or "none"


def write_instruction_files(model):
    write(model.agent_dir / "AGENTS.md", "MARK_USERS_AGENTS")
    write(model.agent_dir / "APPEND_SYSTEM.md", "MARK_APPEND")
    write_skill(model.agent_dir / "skills/users", "USERS_SKILL")
    write("CLAUDE.md", "MARK_CLAUDE")
    write("project/AGENTS.md", "MARK_AGENTS")
    write("project/.pi/SYSTEM.md", "MARK_SYSTEM")
    write_skill("project/.agents/skills/projects", "SKILL")
    trust(model, "project")


@everywhere(PROCESS, HOST)
async def test_a_judge_gets_only_what_its_task_says(pi, kind):
    write("project/rules.md", "MARK_FILE")
    write_skill("project/own", "OWN")
    judge = {"base_prompt": "MARK_BASE", "system_prompt": "MARK_MORE", "instruction_files": False}
    tasks = {
        "judge": {**judge, "skills": ["own"]},
        "usual": {},
        "replaced": {"base_prompt": str(Path("project/rules.md").absolute())},
        "no files": {"instruction_files": False},
    }
    async with pi.open(marks, kind=kind) as (supervisor, model):
        write_instruction_files(model)
        children = [supervisor.spawn(Task(name, cwd="project", **tasks[name])) for name in tasks]
    assert [child.result.value for child in children] == [
        "BASE MORE OWN",
        "AGENTS APPEND CLAUDE SKILL SYSTEM USERS_AGENTS USERS_SKILL",
        "AGENTS APPEND CLAUDE SKILL USERS_AGENTS USERS_SKILL",
        "none",
    ]
    prompts = {request.prompt: request.system_prompt for request in model.requests}
    assert prompts["judge"].startswith("MARK_BASE\n")
    assert prompts["replaced"].startswith(tasks["replaced"]["base_prompt"])
    assert ["coding assistant" in prompts[name] for name in tasks] == [False, False, False, True]


@everywhere()
async def test_a_judge_that_goes_on_with_a_conversation_gets_no_earlier_instructions(pi, kind):
    async with pi.open(marks, kind=kind) as (supervisor, model):
        write_instruction_files(model)
        work = await supervisor.run(Task("work", cwd="project"))
        fields = {"base_prompt": "MARK_BASE", "instruction_files": False}
        judge = await supervisor.run(Task("judge", context=Continued(work.id), **fields))
    assert ("AGENTS" in work.value, judge.value) == (True, "BASE")


@pytest.mark.extended
async def test_the_runners_own_instructions_are_no_files_to_leave_out(pi):
    write_skill("runners", "SKILL")
    args = ["--system-prompt", "MARK_A", "--append-system-prompt", "MARK_B", "--skill", "runners"]
    result, _ = await pi.run(marks, Task("task", instruction_files=False), args=args)
    assert result.value == "A B SKILL"


@everywhere(HOST)
async def test_a_skill_is_offered_and_read_or_the_task_is_refused(pi, kind):
    write_skill("a & 'b'/good", "GOOD")
    write_skill("hidden", "HIDDEN", "disable-model-invocation: true\n")
    write_skill("taken", "TAKEN")
    write("bare/SKILL.md", "No front matter.")
    good = "a & 'b'/good"
    refusals = [
        ("does not exist", Task("t", skills=[good, "missing"])),
        ("is not a skill", Task("t", skills=["."])),
        ("has not loaded the skill", Task("t", skills=[good, "bare"])),
        ("no other skill may have its name", Task("t", skills=["taken"])),
        ("disable-model-invocation", Task("t", skills=["hidden"])),
        ("needs the tool read", Task("t", skills=[good], tools=["ls"])),
    ]

    def script(request):
        if request.prompt != "use":
            return request.prompt
        [file] = re.findall(r"<location>(.*good.*)</location>", request.system_prompt)
        file = file.replace("&amp;", "&").replace("&apos;", "'")
        return relay(Call("read", {"path": file}))(request)

    async with pi.open(script, kind=kind) as (supervisor, model):
        write_skill(model.agent_dir / "skills/taken", "USERS")
        for words, child in [(words, supervisor.spawn(task)) for words, task in refusals]:
            assert_refused(await child.wait(), words)
        assert model.requests == []
        used = await supervisor.run(Task("use", skills=[Path(good)], tools=["read"]))
        task = Task("/skill:hidden", skills=["hidden/SKILL.md"], tools=[], allow_commands=True)
        assert "How to HIDDEN." in (await supervisor.run(task)).value
    assert "How to GOOD." in used.value


@everywhere(HOST)
async def test_in_a_worktree_skills_come_from_the_checkout_and_reach_subagents(
    pi, kind, repository
):
    write_skill(".agents/skills/committed", "COMMITTED")
    write("AGENTS.md", "MARK_AGENTS")
    git("add", ".")
    sh(f"{COMMIT} More")
    write_skill("ignored/local", "LOCAL")
    skills = [".agents/skills/committed", "ignored/local"]
    tasks = [{"task": "reader"}, {"task": "no reader", "tools": []}]
    script = by_prompt({"judge": relay(subagent(tasks=tasks))})
    async with pi.open(script, kind=kind) as (supervisor, model):
        trust(model, ".")
        fields = {"skills": skills, "worktree": Worktree()}
        (await supervisor.run(Task("usual", **fields))).check()
        fields |= {"base_prompt": "MARK_BASE", "instruction_files": False, "delegate": True}
        (await supervisor.run(Task("judge", **fields))).check()
    assert {request.prompt: marks(request) for request in model.requests} == {
        "usual": "AGENTS COMMITTED LOCAL",
        "judge": "BASE COMMITTED LOCAL",
        "reader": "COMMITTED LOCAL",
        "no reader": "none",
    }
    assert "a git worktree of your own" in model.requests[-1].system_prompt


@everywhere(HOST)
async def test_a_tasks_base_prompt_comes_before_its_agents(pi, kind):
    async with pi.open(marks, kind=kind) as (supervisor, model):
        for mode in ("append", "replace"):
            write(
                model.agent_dir / f"agents/{mode}.md", f"---\nprompt_mode: {mode}\n---\nMARK_BODY"
            )
        children = [
            supervisor.spawn(Task("task", agent=mode, base_prompt="MARK_BASE"))
            for mode in ("append", "replace")
        ]
    assert [child.result.value for child in children] == ["BASE BODY", "BASE"]
