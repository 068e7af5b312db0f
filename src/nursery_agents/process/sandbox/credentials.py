"""The usual places of a user's credentials, which a sandbox hides. All of this may block."""

import os
import re
from collections.abc import Iterator
from typing import Final

from .layout import Layout
from .user_setup import UserSetup

_IN_HOME: Final = (
    # These have keys, and the sockets of the agents that hold keys.
    *(".ssh", ".gnupg", ".pki", ".1password", ".bitwarden-ssh-agent.sock", ".config/sops"),
    *(".Xauthority", ".ICEauthority", ".keychain"),
    # These are the stores of passwords.
    *(".password-store", ".local/share/keyrings", ".local/share/kwalletd", ".local/share/gopass"),
    *(".local/share/python_keyring", ".config/op", ".config/1Password", ".config/Bitwarden"),
    *(".config/Bitwarden CLI", ".config/keepassxc", ".vault-token", ".authinfo"),
    # These are the logins of clouds and of containers.
    *(".aws", ".azure", ".config/gcloud", ".gsutil", ".boto", ".s3cfg", ".oci", ".config/doctl"),
    *(".config/hcloud", ".config/rclone", ".kube", ".minikube", ".config/helm", ".docker"),
    *(".config/containers/auth.json", ".local/share/containers/podman", ".colima", ".lima"),
    *(".rd/docker.sock", ".terraformrc", ".terraform.d/credentials.tfrc.json", ".fly/config.yml"),
    *(".pulumi/credentials.json", ".config/.wrangler", ".wrangler", ".cloudflared"),
    *(".config/netlify", ".local/share/com.vercel.cli", ".config/configstore", ".databrickscfg"),
    # These are the logins of forges, package indexes and databases.
    *(".config/gh", ".config/hub", ".config/glab-cli", ".git-credentials", ".gcm"),
    *(".config/git/credentials", ".git-credential-cache", ".cache/git/credential"),
    *(".pypirc", ".config/pypoetry/auth.toml", ".local/share/uv/credentials", ".gem/credentials"),
    *(".local/share/gem/credentials", ".m2/settings-security.xml", ".config/composer/auth.json"),
    *(".composer/auth.json", ".cache/huggingface/token", ".cache/huggingface/stored_tokens"),
    *(".huggingface", ".kaggle", ".pgpass", ".my.cnf", ".mylogin.cnf"),
    # These are the logins of coding agents.
    *(".pi/agent", ".claude", ".claude.json", ".codex", ".gemini", ".qwen", ".copilot"),
    *(".config/github-copilot", ".local/share/opencode", ".config/goose", ".continue"),
    *(".aider.conf.yml", ".local/share/amp", ".cursor", ".config/cursor", ".config/Cursor"),
    ".config/Code",
    # These are the profiles of browsers and of mail programs.
    *(".mozilla", ".config/mozilla", ".thunderbird", ".librewolf", ".config/google-chrome"),
    *(".config/chromium", ".config/BraveSoftware", ".config/microsoft-edge", ".config/vivaldi"),
    *(".config/opera", "snap/firefox", "snap/chromium", ".var/app"),
    # These are histories, which have each secret that was ever typed in a command.
    *(".bash_history", ".zsh_history", ".zhistory", ".histfile", ".sh_history", ".history"),
    *(".local/share/fish/fish_history", ".local/share/atuin", ".python_history"),
    *(".node_repl_history", ".psql_history", ".mysql_history", ".rediscli_history"),
)
# Root owns these, and so could read them with no capability. /run and /tmp are covered anyway.
_OF_THE_MACHINE: Final = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/krb5.keytab"),
    *(f"/etc/ssh/ssh_host_{kind}_key" for kind in ("rsa", "ecdsa", "ed25519")),
    *("/etc/ssl/private", "/etc/letsencrypt", "/etc/wireguard", "/etc/kubernetes", "/etc/rancher"),
    *("/etc/NetworkManager/system-connections", "/etc/apt/auth.conf", "/etc/apt/auth.conf.d"),
    *("/var/lib/docker", "/var/lib/kubelet", "/var/lib/cloud", "/var/lib/incus/unix.socket"),
    *("/var/lib/lxd/unix.socket", "/var/snap/lxd/common/lxd/unix.socket", "/mnt/wslg"),
    *("/mnt/wsl/docker-desktop", "/mnt/wsl/docker-desktop-bind-mounts"),
)
# Each of these names a credential, which stays in sight for an agent that is given the variable.
_PATH_VARIABLES: Final = (
    *("SSH_AUTH_SOCK", "GPG_AGENT_INFO", "GNUPGHOME", "XDG_RUNTIME_DIR", "XAUTHORITY"),
    *("WAYLAND_DISPLAY", "PASSWORD_STORE_DIR", "SOPS_AGE_KEY_FILE", "KUBECONFIG", "DOCKER_CONFIG"),
    *("DOCKER_CERT_PATH", "REGISTRY_AUTH_FILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"),
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AZURE_CONFIG_DIR", "AZURE_FEDERATED_TOKEN_FILE"),
    *("CLOUDSDK_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS", "RCLONE_CONFIG", "GH_CONFIG_DIR"),
    *("GLAB_CONFIG_DIR", "NETRC", "PGPASSFILE", "HF_TOKEN_PATH", "CLAUDE_CONFIG_DIR"),
    *("CODEX_HOME", "HISTFILE", "SCREENDIR", "CREDENTIALS_DIRECTORY"),
)
# So does each of these, with a socket's path in an address such as `unix:path=/bus,guid=1`.
_ADDRESS_VARIABLES: Final = (
    *("DOCKER_HOST", "CONTAINER_HOST", "BUILDKIT_HOST", "DBUS_SESSION_BUS_ADDRESS"),
    *("DBUS_SYSTEM_BUS_ADDRESS", "TMUX", "KITTY_LISTEN_ON", "NVIM", "KRB5CCNAME"),
)
_PATH_IN_ADDRESS: Final = re.compile(r"(?:^|(?:^|;)(?:unix:(?://|path=)?|FILE:|DIR:))(/[^,;]*)")
# Each of these names a folder with a credential in it, which is hidden from every agent.
_FOLDER_VARIABLES: Final = {
    "PI_CODING_AGENT_DIR": ("",),
    "HF_HOME": ("token", "stored_tokens"),
    "ZDOTDIR": (".zsh_history", ".zhistory"),
    "GEMINI_CLI_HOME": (".gemini",),
}


def hide_credentials(layout: Layout, user: UserSetup) -> None:
    """Hide the usual credentials and sockets, apart from those that the task names on purpose."""
    given = list(given_credentials(user))
    opened = user.opens(given)
    homes = [layout.real_path(home) for home in user.homes]
    for path in {layout.real_path(each) for each in _find_credentials(user)} - opened:
        # A variable or a link may lead to /dev/null, or to the whole home folder.
        if path.parts[1:2] != ("dev",) and not any(home.is_relative_to(path) for home in homes):
            layout.cover(path)
    if "SSH_AUTH_SOCK" in user.given:  # Without these, `ssh` would trust no server.
        given += user.find((".ssh/known_hosts", ".ssh/config"))
    for each in given:
        user.show(each)


def given_credentials(user: UserSetup) -> Iterator[str]:
    """Yield the paths of the credentials whose variables the agent is given."""
    for name in user.given.intersection((*_PATH_VARIABLES, *_ADDRESS_VARIABLES)):
        yield from _paths_in(user, name, user.env.get(name, ""))


def _find_credentials(user: UserSetup) -> Iterator[str]:
    yield from user.find(_IN_HOME)
    yield from (path for path in _OF_THE_MACHINE if os.access(path, os.R_OK))
    for name in (*_PATH_VARIABLES, *_ADDRESS_VARIABLES):
        for value in user.values(name):
            yield from _paths_in(user, name, value)
    for name, files in {**_FOLDER_VARIABLES, "TMUX_TMPDIR": (f"tmux-{os.getuid()}",)}.items():
        for value in user.values(name):
            yield from (f"{folder}/{file}" for folder in user.paths(value) for file in files)


def _paths_in(user: UserSetup, name: str, value: str) -> list[str]:
    return _PATH_IN_ADDRESS.findall(value) if name in _ADDRESS_VARIABLES else user.paths(value)
