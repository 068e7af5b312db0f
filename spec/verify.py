"""Checks the model with Spin: `python spec/verify.py [CONFIGURATION...]`."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from citations import MODEL, ROOT, read_steps

INVARIANTS = dict(re.findall(r"^ltl (\w+) {\s*\[\] ([^}]*)}", MODEL.read_text(), re.M))
assert [*INVARIANTS, "ComesToRest"] == re.findall(r"^ltl (\w+)", MODEL.read_text(), re.M)
# Spin numbers the roles from the last, starting at 1.
ROLES = re.search(r"^mtype = { (.*) }", MODEL.read_text(), re.M)[1].split(", ")


class Counterexample(NamedTuple):
    """A run of the model that violates a property, and the processes that are alive at its end."""

    steps: list[tuple[int, str]]  # Each step's line in the model, and who takes the step.
    alive: list[str]

    @classmethod
    def parse(cls, trail):
        living = int(re.search(r"\bliving = (\d+)", trail)[1])
        return cls(
            [(int(line), actor) for line, actor in re.findall(r"STEP (\d+) (\w+)", trail)],
            [role for index, role in enumerate(ROLES) if living & 1 << len(ROLES) - index],
        )


class Outcome(NamedTuple):
    """What Spin found for one configuration."""

    states: int
    counterexamples: dict[str, Counterexample]  # By property.
    unreached: set[int]  # The lines of the steps that no run takes.


def definition(name, value):
    """Return the line of Promela that sets a parameter."""
    if isinstance(value, list):
        union = " | ".join(["0", *(f"set_of({role})" for role in value)])
        return f"#define {name} ({union})\n"
    return f"#define {name} {int(value)}\n"


def explore(parameters, expected):
    """Search all states of one configuration, which should violate the `expected` properties."""
    holding = [name for name in INVARIANTS if name not in expected]
    with tempfile.TemporaryDirectory() as folder:

        def run(*argv):
            done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=False)
            if done.returncode:
                raise RuntimeError(f"{' '.join(argv)} failed:\n{done.stdout}{done.stderr}")
            return done.stdout

        with open(os.path.join(folder, "run.pml"), "w") as file:
            file.writelines(definition(*item) for item in parameters.items())
            file.write(f'#include "{MODEL.name}"\n')
            together = " && ".join(f"({INVARIANTS[name]})" for name in holding)
            file.write(f"ltl Together {{ [] ({together or 'true'}) }}\n")
        shutil.copy(MODEL, folder)
        run("spin", "-a", "run.pml")
        # Breadth first gives the shortest counterexample, but only depth first finds a cycle.
        run("cc", "-O1", "-w", "-DNOREDUCE", "-DBFS", "-o", "by-breadth", "pan.c")
        run("cc", "-O1", "-w", "-DNOREDUCE", "-o", "by-depth", "pan.c")

        counterexamples = {}

        def search(name, *program):
            report = run(*program, "-w22", "-N", name)
            errors = int(re.search(r"errors: (\d+)", report)[1])
            if "too small" in report or ("Search not completed" in report and not errors):
                raise RuntimeError(f"the search for {name} was cut short:\n{report}")
            if errors:
                counterexamples[name] = Counterexample.parse(run("spin", "-t", "run.pml"))
            return report

        # A search that finds nothing visits every state, so the properties that should hold share
        # one search.
        states = int(re.search(r"(\d+) states, stored", search("Together", "./by-breadth"))[1])
        surprise = counterexamples.pop("Together", None)
        for name in INVARIANTS:
            if surprise or name in expected:
                search(name, "./by-breadth")
        report = search("ComesToRest", "./by-depth", "-a")
        unreached = {int(n) for n in re.findall(r':(\d+), state \d+, "printf', report)}
        return Outcome(states, counterexamples, unreached)


def judge(name, configuration, outcome, steps):
    """Print the outcome, and yield the ways in which it is not the expected one."""
    expected, violated = configuration.get("violates", []), list(outcome.counterexamples)
    verdict = f"violates {', '.join(violated)}" if violated else "holds"
    print(f"{name}: {verdict} ({outcome.states:,} states)")
    if configuration.get("holds", False) == bool(expected):
        yield f"{name} must say either that it holds or what it violates"
    if set(violated) != set(expected):
        yield f"{name} {verdict}, but should {f'violate {expected}' if expected else 'hold'}"
    if violated:
        unexpected = [each for each in violated if each not in expected]
        first = (unexpected or violated)[0]
        print(f"  Counterexample to {first}:")
        trail, alive = outcome.counterexamples[first]
        story = [f"{actor} {steps[line].text}" for line, actor in trail]
        for number, (line, _) in enumerate(trail):
            print(f"  {number + 1:3}. {story[number]}  [{steps[line].citation}]")
        print(f"  Alive: {', '.join(alive) or 'none'}\n")
        if not any(configuration.get("shows", "") in sentence for sentence in story):
            yield f"{name} is violated for another reason than {configuration['shows']!r}"
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    if configuration.get("known_hole") and f"`{name}`" not in manual:
        yield f"{name} is a known hole that no page in docs/ names"


def main(chosen):
    """Check the `chosen` configurations, or all if none is chosen. Return the problems."""
    missing = [program for program in ("spin", "cc") if not shutil.which(program)]
    if missing:
        return [f"not found: {', '.join(missing)}. On Debian, run `apt-get install spin gcc`"]
    steps, problems = read_steps(MODEL.read_text())
    if problems:
        return [*problems, "if those lines have only moved, run `python spec/citations.py`"]
    configurations = tomllib.loads((ROOT / "spec/configurations.toml").read_text())
    defaults = configurations.pop("defaults")
    names = chosen or list(configurations)
    unreached = set(steps)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        settings = [defaults | configurations[name].get("set", {}) for name in names]
        expected = [configurations[name].get("violates", []) for name in names]
        for name, outcome in zip(names, pool.map(explore, settings, expected), strict=True):
            problems += judge(name, configurations[name], outcome, steps)
            unreached &= outcome.unreached
    if not chosen:
        problems += (f"no configuration reaches the step at line {line}" for line in unreached)
    if not problems:
        print(f"As expected: {len(names)} configurations, {len(steps)} steps with their citations.")
    return problems


if __name__ == "__main__":
    sys.exit("\n".join(f"FAILED: {problem}" for problem in main(sys.argv[1:])) or 0)
