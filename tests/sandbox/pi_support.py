"""What the tests of Pi in a sandbox share."""

import json
import shlex
from pathlib import Path

from nursery_agents import Sandbox, Task


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def read(path):
    return json.loads(Path(path).read_text())


def quoted(*paths):
    return shlex.join(map(str, paths))


def entry_of(model):
    """Return the scripted model's entry in `models.json`."""
    return read(model.agent_dir / "models.json")["providers"][model.name.partition("/")[0]]


def set_providers(model, providers):
    write(model.agent_dir / "models.json", {"providers": providers})


def shell(command, sandbox=None, **fields):
    """With `obey`: a task whose output is what the command prints. By default, it has a sandbox."""
    sandbox = Sandbox() if sandbox is None else sandbox
    return Task(f"$ ({command}) 2>&1; true", sandbox=sandbox, **fields)


def extension(body):
    return f'import fs from "node:fs";\nexport default function (pi) {{\n{body}\n}}\n'


def sets(variable):
    """Return an extension that shows that it has loaded by a variable of the agent's commands."""
    return extension(f'process.env.{variable} = "loaded";')


def skill(name):
    return f"---\nname: {name}\ndescription: The skill {name}.\n---\nThe text of {name}.\n"
