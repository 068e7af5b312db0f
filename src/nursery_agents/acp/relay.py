"""The program that an agent starts as its MCP server. It joins stdin and stdout to a socket.

A bare interpreter runs this file, with the socket's path as its argument. The modules `socket` and
`threading` would double the time of the start.
"""

import _socket
import _thread
import os
import sys


def _copy_and_exit(source: int, target: int) -> None:
    try:
        data = os.read(source, 65536)
        while data:
            data = data[os.write(target, data) :] or os.read(source, 65536)
    finally:
        os._exit(0)


def main(path: str) -> None:
    folder, name = os.path.split(path)
    os.chdir(folder)  # The whole path may be too long for a socket's address.
    supervisor = _socket.socket(_socket.AF_UNIX)
    supervisor.connect(name)
    _thread.start_new_thread(_copy_and_exit, (0, supervisor.fileno()))
    _copy_and_exit(supervisor.fileno(), 1)


if __name__ == "__main__":
    main(sys.argv[1])
