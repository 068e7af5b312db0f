"""The environment inside a whole sandbox. All of this may block."""

import os
from collections.abc import Collection, Mapping
from typing import Final

from ..._secrets.detection import find_secrets, without_secret
from ..._values.sandbox import Confinement, Sandbox
from .caches import cache_variables
from .layout import Access, Layout, SandboxError
from .settings_files import FILE_VARIABLES, without_logins

# Each of these names files that the agent's programs read, and that the sandbox therefore shows.
PATH_VARIABLES: Final = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NIX_SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE", "PIP_CERT", "VIRTUAL_ENV"),
    *("CARGO_HTTP_CAINFO", "PYENV_ROOT", "CONDA_PREFIX", "NVM_DIR", "VOLTA_HOME", "RUSTUP_HOME"),
    *("GOROOT", "JAVA_HOME", "MAVEN_HOME", "M2_HOME", "GRADLE_HOME", "SDKMAN_DIR", "RBENV_ROOT"),
    *("GEM_HOME", "GEM_PATH", "DOTNET_ROOT", "ANDROID_HOME", "ASDF_DIR", "ASDF_DATA_DIR"),
    *("MISE_DATA_DIR", "CUDA_HOME", "PLAYWRIGHT_BROWSERS_PATH", "LOCALE_ARCHIVE", "PYTHONPATH"),
)
# These are kept as they are. Without a proxy's password, nothing inside would reach the network.
_KEPT: Final = frozenset(
    {
        *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "COREPACK_INTEGRITY_KEYS"),
        *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "NODE_USE_ENV_PROXY"),
        *("http_proxy", "https_proxy", "all_proxy", "no_proxy", *PATH_VARIABLES, *FILE_VARIABLES),
    }
)
# These names, and all that begin in the ways below, are kept as far as they have no secret.
_SETTINGS: Final = frozenset(
    {
        *("LANG", "LANGUAGE", "TZ", "TERM", "COLORTERM", "NO_COLOR", "CI"),
        *("XDG_CONFIG_HOME", "XDG_DATA_HOME"),
        *("XDG_CONFIG_DIRS", "XDG_DATA_DIRS", "EMAIL", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH"),
        *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
        *("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CPATH", "LIBRARY_PATH"),
        *("LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "NIX_LD_LIBRARY_PATH"),
        *("NIX_LD", "NODE_PATH", "NODE_OPTIONS", "RUSTFLAGS", "RUST_BACKTRACE", "MAVEN_OPTS"),
        *("GOPROXY", "GOPRIVATE", "GONOPROXY", "GOSUMDB", "GONOSUMDB", "GOFLAGS", "GOTOOLCHAIN"),
        *("JAVA_TOOL_OPTIONS", "GRADLE_OPTS", "RBENV_VERSION", "YARN_NPM_REGISTRY_SERVER"),
        "NURSERY_AGENTS_PI",
    }
)
_SETTING_STARTS: Final = (
    *("LC_", "PYTHON", "PYENV_", "PIP_", "UV_", "CONDA_", "NPM_CONFIG_", "npm_config_"),
    *("COREPACK_", "CARGO_", "RUSTUP_", "PI_SUBAGENT_"),
)
# These name shared folders, to which a build inside could not write.
_LEFT_OUT: Final = frozenset({"CARGO_TARGET_DIR", "NPM_CONFIG_CACHE", "PYTHONPYCACHEPREFIX"})


def sandbox_environment(
    sandbox: Sandbox, whole: Mapping[str, str], given: Collection[str], scratch: str
) -> dict[str, str]:
    """Return what a process in the sandbox has in place of the environment `whole`.

    Args:
        given: The names that the task, its runner or this library has set for the process.
        scratch: The sandbox's private temporary folder.
    """
    kept = {*_KEPT, *given, *sandbox.forward_env}
    env = {}
    for name, value in whole.items():
        if name in kept:
            env[name] = value
        elif name in _SETTINGS or (name.startswith(_SETTING_STARTS) and name not in _LEFT_OUT):
            setting = without_logins(value)  # A private index must not give way to a public one.
            if without_secret(name, setting) == setting and not any(find_secrets({name: setting})):
                env[name] = setting
    # Only the options for Maven that were kept above may be passed on.
    users = {**whole, "MAVEN_OPTS": env.get("MAVEN_OPTS", "")}
    return env | cache_variables(sandbox, users, given, scratch)


def require_writable_tmpdir(
    layout: Layout, confinement: Confinement, private: Collection[str]
) -> None:
    """Raise `SandboxError` if the task's `env` has a TMPDIR that is not writable."""
    folder = confinement.env.get("TMPDIR")
    if not folder or os.path.normpath(folder) in private:
        return
    if layout.access(os.path.join(confinement.cwd, folder)) is not Access.WRITE:
        raise SandboxError(
            f"the task's `env` sets TMPDIR to {folder}, to which the sandbox cannot write. "
            "Name the folder in `write`, or leave TMPDIR out for a private one"
        )
