"""Linux's `posix_spawn`, which spares a keeper a second fork and a third of its page faults.

`os.posix_spawn` will not do. Glibc leaves its own signals, 32 and 33, ignored in the child unless
they are named in a set, and Python refuses to name them.
"""

import ctypes
import os
from collections.abc import Sequence
from typing import Final

_SETSIGDEF: Final = 0x04
_SETSID: Final = 0x80
_WORD_BITS: Final = 8 * ctypes.sizeof(ctypes.c_ulong)
_Opaque: Final = ctypes.c_ulong * 256  # Larger than any of the structures that it stands for.


class Vforker:
    """The child ignores the signals that this process ignored when it made this object."""

    def __init__(self) -> None:
        with open("/proc/self/status", "rb") as status:
            [ignored] = (int(line.split()[1], 16) for line in status if line.startswith(b"SigIgn:"))
        defaults = _Opaque(*(~ignored >> bit for bit in range(0, 128, _WORD_BITS)))
        libc = ctypes.CDLL(None)
        self._posix_spawn = libc.posix_spawn
        self._add_dup2 = libc.posix_spawn_file_actions_adddup2
        self._init_actions = libc.posix_spawn_file_actions_init
        self._destroy_actions = libc.posix_spawn_file_actions_destroy
        self._actions, self._attributes = _Opaque(), _Opaque()
        self._pid = ctypes.pointer(ctypes.c_int())
        _check(self._init_actions(self._actions))
        _check(libc.posix_spawnattr_init(self._attributes))
        _check(libc.posix_spawnattr_setsigdefault(self._attributes, defaults))
        _check(libc.posix_spawnattr_setflags(self._attributes, _SETSIGDEF | _SETSID))

    def spawn(
        self, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], stdio: Sequence[int]
    ) -> int:
        """As `Spawner.spawn`."""
        pairs = list(map(b"=".join, env.items()))
        if b"\0" in b"".join([*argv, cwd, *pairs]):
            raise OSError("embedded null byte")
        self._destroy_actions(self._actions)
        _check(self._init_actions(self._actions))
        for number, fd in enumerate(stdio):
            _check(self._add_dup2(self._actions, fd, number))
        strings = (ctypes.c_char_p * (len(argv) + len(pairs) + 2))(*argv, None, *pairs, None)
        envp = ctypes.byref(strings, (len(argv) + 1) * ctypes.sizeof(ctypes.c_char_p))
        os.chdir(os.fsdecode(cwd))
        code = self._posix_spawn(self._pid, argv[0], self._actions, self._attributes, strings, envp)
        os.chdir("/")
        _check(code, os.fsdecode(argv[0]))
        return self._pid.contents.value


def _check(code: int, filename: str | None = None) -> None:
    if code:
        raise OSError(code, os.strerror(code), filename)
