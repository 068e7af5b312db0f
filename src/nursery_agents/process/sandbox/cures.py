"""How to mend each reason why a machine gives no sandbox."""

from typing import Final

NOT_LINUX: Final = "only Linux has bubblewrap"
NOT_INSTALLED: Final = "bubblewrap is not installed"
IS_WRAPPER: Final = "is not bubblewrap, or is a wrapper that does not `exec` it unchanged"

_INSTALL: Final = "Install the package `bubblewrap`, as with `sudo apt-get install bubblewrap`"
_IN_DOCKER: Final = (
    "In Docker, start the container with `--security-opt seccomp=unconfined --security-opt "
    "apparmor=unconfined --security-opt systempaths=unconfined`, and for root also with "
    "`--cap-add SYS_ADMIN`. That weakens the container"
)
# The first entry whose words are in the problem applies.
_CURES: Final = {
    (NOT_LINUX,): "Run your program on Linux, as in a virtual machine",
    (NOT_INSTALLED,): _INSTALL,
    (IS_WRAPPER,): "Put bubblewrap's own `bwrap` first on PATH",
    ("Unknown option",): "This bubblewrap is too old. Install version 0.4 or newer",
    ("uid map: Permission denied",): (
        "AppArmor forbids this, as it does from Ubuntu 24.04. Allow it for bubblewrap with "
        "`echo 'abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }' | "
        "sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap`"
    ),
    ("ENOSPC", "No space left on device"): (
        "User namespaces are turned off or used up. Allow more with "
        "`sudo sysctl user.max_user_namespaces=15000`, and keep that setting in /etc/sysctl.d"
    ),
    ("does not support user namespaces",): "Use a kernel with user namespaces, as WSL 2 has",
    ("No permissions to creat", "Creating new namespace failed"): (
        f"{_IN_DOCKER}. Outside a container, allow user namespaces with "
        "`sudo sysctl kernel.unprivileged_userns_clone=1`, and keep that setting in /etc/sysctl.d"
    ),
    ("mount proc", "Failed to make / slave", "Failed to mount tmpfs", "pivot_root"): _IN_DOCKER,
}
_OTHERWISE: Final = (
    "bubblewrap needs user namespaces and mounts, which a container, another sandbox or a "
    "security module may forbid"
)


def cure_for(problem: str) -> str:
    """Return the advice for a problem that `Bubblewrap` has named, with no full stop at its end."""
    fitting = (cure for signs, cure in _CURES.items() if any(sign in problem for sign in signs))
    return next(fitting, _OTHERWISE)
