"""A whole sandbox hides the user's credentials, sockets and variables, unless told otherwise."""

import re
import shlex
import socket
import sys
from contextlib import ExitStack, chdir
from pathlib import Path

import pytest

from nursery_agents import Sandbox, Task
from nursery_agents.process.sandbox import credentials, sandbox_environment
from tests.sandbox.home_support import home, run_check, write_files
from tests.sandbox.support import NEEDS_BUBBLEWRAP, ON_AND_OFF, run_shell
from tests.support import fake, run_one

__all__ = ["home"]

CONNECT = """
import os, socket, sys
for path in sys.argv[1:]:
    try:
        os.chdir(os.path.dirname(path))
        socket.socket(socket.AF_UNIX).connect(os.path.basename(path))
        print(f"<{os.path.basename(path)}>")
    except OSError:
        pass
"""


def marked(*names):
    return {name: f"<{name}>" for name in names}


def marks_in(text):
    return set(re.findall(r"<(\S+?)>", text))


@pytest.fixture
def listen():
    """Listens on sockets, and returns a command that prints the names of those that it reaches."""
    with ExitStack() as stack:

        def listen(*paths):
            for path in paths:
                path.parent.mkdir(exist_ok=True)
                listener = stack.enter_context(socket.socket(socket.AF_UNIX))
                with chdir(path.parent):  # The whole path may be too long for a socket.
                    listener.bind(path.name)
                listener.listen()
            return shlex.join([sys.executable, "-S", "-c", CONNECT, *map(str, paths)])

        yield listen


@NEEDS_BUBBLEWRAP
@ON_AND_OFF
async def test_the_agent_and_its_check_see_no_credential_socket_or_secret_variable(
    pi, home, listen, monkeypatch, sandbox
):
    secrets = marked(
        *(".ssh/id_ed25519", ".aws/credentials", ".config/gh/hosts.yml", ".git-credentials"),
        *(".netrc", ".pypirc", ".cargo/credentials.toml", ".bash_history", ".codex/auth.json"),
        *(".pi/agent/auth.json", ".mozilla/firefox/logins.json", "dotfiles/gnupg/key"),
        *("moved/gcloud/tokens.db", "clusters/one", "clusters/two", "other/.kube/config"),
    )
    write_files(home, {**secrets, **marked("notes", "moved/tool/settings")})
    (home / ".gnupg").symlink_to("dotfiles/gnupg")
    (home / ".zsh_history").symlink_to("/dev/null")
    sockets = [home / name for name in ("ssh", "docker", "bus", "tmux", "runtime/podman")]
    for name, value in {
        "XDG_CONFIG_HOME": home / "moved",
        "KUBECONFIG": f"{home}/clusters/one:{home}/clusters/two",
        "DOCKER_CONFIG": home,
        "SSH_AUTH_SOCK": home / "ssh",
        "DOCKER_HOST": f"unix://{home}/docker",
        "DBUS_SESSION_BUS_ADDRESS": f"unix:path={home}/bus,guid=1",
        "TMUX": f"{home}/tmux,123,0",
        "XDG_RUNTIME_DIR": home / "runtime",
        "DEPLOY_TARGET": "<variable>",
    }.items():
        monkeypatch.setenv(name, str(value))
    look = (
        f"find {home} -type f -exec cat {{}} +; {listen(*sockets)}; echo $DEPLOY_TARGET; "
        "echo >/dev/null && echo '<null>'"
    )
    result, printed = await run_shell(
        pi, look, sandbox=sandbox, env={"HOME": str(home / "other")}, verify=f"({look}) >checked"
    )
    result.check()
    expected = {"notes", "moved/tool/settings", "null"}
    if not sandbox:
        expected |= {*secrets, *(path.name for path in sockets), "variable"}
    assert marks_in(printed) == marks_in(Path("checked").read_text()) == expected


@NEEDS_BUBBLEWRAP
@ON_AND_OFF
async def test_the_machines_keys_and_those_in_the_runners_home_are_hidden(
    home, monkeypatch, sandbox
):
    write_files(home, marked("shadow", "runner/.ssh/key", "runner/notes"))
    monkeypatch.setattr(credentials, "_OF_THE_MACHINE", [str(home / "shadow")])
    runner = fake(
        f"import os; accept(); say(os.popen('cat {home}/shadow ~/.ssh/key ~/notes').read()); "
        "settle(); serve()",
        env={"HOME": str(home / "runner")},
    )
    result = await run_one(runner, Task("task", sandbox=sandbox))
    hidden = set() if sandbox else {"shadow", "runner/.ssh/key"}
    assert marks_in(result.check().output) == {"runner/notes", *hidden}


@NEEDS_BUBBLEWRAP
@pytest.mark.parametrize("also", [[], ["~"]], ids=["alone", "in a writable home"])
async def test_a_credential_is_given_by_its_path_or_by_its_variable(
    home, listen, tmp_path, monkeypatch, also
):
    given = marked(".aws/credentials", ".kube/staging", ".netrc", ".ssh/known_hosts")
    write_files(home, {**given, **marked(".kube/production", ".ssh/id_rsa", ".pypirc")})
    connect = listen(tmp_path / "agent/ssh", tmp_path / "agent/other", home / ".docker/docker")
    (tmp_path / "link").symlink_to(tmp_path / "agent/ssh")
    monkeypatch.setenv("SSH_AUTH_SOCK", str(tmp_path / "link"))
    printed = await run_check(
        f'find ~ -type f -exec cat {{}} +; {connect} "$SSH_AUTH_SOCK"',
        sandbox=Sandbox(
            write=[*also, "~/.aws", "~/.netrc", "~/.docker/docker"], forward_env=["SSH_AUTH_SOCK"]
        ),
        env={"KUBECONFIG": str(home / ".kube/staging")},
    )
    assert marks_in(printed) == {*given, "ssh", "link", "docker"}


@NEEDS_BUBBLEWRAP
async def test_a_link_in_the_agents_folder_opens_no_credential(home):
    write_files(home, marked(".aws/credentials"))
    Path("config").symlink_to(home / ".aws/credentials")
    env = {"KUBECONFIG": str(Path("config").absolute())}
    assert marks_in(await run_check("cat config", sandbox=Sandbox(), env=env)) == set()
    assert marks_in(await run_check("cat config", sandbox=False, env=env)) == {".aws/credentials"}


SETTINGS = {
    ".npmrc": (
        "registry=https://npm.example/\n//npm.example/:_authToken=SECRET\n_auth = SECRET\n"
        '//other.example/:_authToken=${NPM_TOKEN}\n//old.example/:_password="SECRET"\n'
    ),
    ".bashrc": (
        "export ANTHROPIC_API_KEY=sk-SECRET123\nexport A=kept MY_TOKEN='SECRET 123'; echo next\n"
        'GH_TOKEN=$(gh auth token)\nexport DB="postgres://me:SECRET123@db.example/"\n'
        'if true; then\n  PGPASSWORD="SECRET" psql\nfi\nexport PATH="$HOME/bin:$PATH"\n'
    ),
    ".config/fish/config.fish": "set -gx NPM_TOKEN SECRET123\nset -gx EDITOR vi\n",
    ".yarnrc": '"//yarn.example/:_authToken" "SECRET"\nregistry "https://yarn.example"\n',
    ".yarnrc.yml": "npmScopes:\n  a:\n    npmAuthToken: SECRET\n    npmAlwaysAuth: true\n",
    ".bunfig.toml": 'a = { token = "SECRET", url = "https://bun.example" }\n',
    ".config/pip/pip.conf": "[global]\nindex-url = https://me:SEC@RET@pip.example/simple\n",
    ".cargo/config.toml": '[registries.a]\ntoken = "SECRET"\nindex = "https://cargo.example"\n',
    ".gradle/gradle.properties": "repoUser=me\nrepoPassword=SECRET\nsigning.key=A\\\nSECRET\n",
    ".m2/settings.xml": (
        "<settings><password>\nSECRET</password><url>https://maven.example</url>"
        "<name>Private-Token</name> <value>SECRET</value>"
        "<passphrase>${env.PHRASE}</passphrase></settings>"
    ),
    ".gitconfig": (
        '[url "https://SECRET@git.example/"]\n\tinsteadOf = ssh://git@git.example/\n'
        "[http]\n\textraHeader = Authorization: Bearer SECRET\n[github] token = SECRET\n"
        '[user]\n\tname = Ann Pass\n\temail = ann@git.example\n[alias]\n\tp = "!pass show"\n'
    ),
}


@NEEDS_BUBBLEWRAP
@ON_AND_OFF
async def test_settings_keep_their_addresses_and_lose_their_secrets(home, monkeypatch, sandbox):
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)
    write_files(home, SETTINGS)
    printed = await run_check(
        f"cd; cat {shlex.join(SETTINGS)}; git config --global --list", sandbox=sandbox
    )
    assert ("SEC" in printed or "RET" in printed) == (not sandbox)
    for kept in (
        *("registry=https://npm.example/", ":_authToken=${NPM_TOKEN}", "https://yarn.example"),
        *("npmAlwaysAuth: true", 'url = "https://bun.example" }', "pip.example/simple"),
        *("https://cargo.example", "repoUser=me", "https://maven.example", "${env.PHRASE}"),
        *("insteadof=ssh://git@git.example/", "user.name=Ann Pass", "user.email=ann@git.example"),
        *("alias.p=!pass show", "A=kept MY_TOKEN=", "; echo next", "$(gh auth token)", "EDITOR vi"),
        *('" psql', 'PATH="$HOME/bin:$PATH"'),
    ):
        assert kept in printed
    assert {name: (home / name).read_text() for name in SETTINGS} == SETTINGS


def test_the_environment_has_settings_and_no_secret_that_was_not_given():
    kept = {
        "PATH": "/nowhere",
        "LC_ALL": "C",
        "https_proxy": "http://me:password@proxy.example",
        "SSL_CERT_FILE": "/ca.pem",
        "PYENV_ROOT": "/pyenv",
        "GIT_AUTHOR_NAME": "Ann",
        "UV_INDEX": "https://uv.example/simple",
        "GIVEN_TOKEN": "given",
        "NPM_TOKEN": "forwarded",
    }
    dropped = {
        "DATABASE_URL": "postgres://db.example",
        "SSH_AUTH_SOCK": "/agent",
        "CARGO_REGISTRY_TOKEN": "short",
        "UV_INDEX_A_PASSWORD": "short",
        "npm_config__auth": "short",
        "NODE_OPTIONS": "--api-token=0123456789abcdef0123",
        "GIT_CONFIG_VALUE_0": "Authorization: Bearer short",
        "NURSERY_AGENTS_STORE": "/store.db",
    }
    cut = {"PIP_INDEX_URL": "https://me:short@pip.example", "MAVEN_OPTS": "-Dpassword=a1b2c3d4e5"}
    sandbox = Sandbox(forward_env=["NPM_TOKEN", "UNSET"])
    env = sandbox_environment(sandbox, {**kept, **dropped, **cut}, ["GIVEN_TOKEN"], "/scratch")
    assert kept.items() <= env.items()
    assert env.keys().isdisjoint([*dropped, "UNSET"])
    assert env["PIP_INDEX_URL"] == "https://pip.example"
    assert "a1b2" not in env["MAVEN_OPTS"]
