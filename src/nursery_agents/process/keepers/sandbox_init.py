"""The script that bubblewrap runs. It is short, because Python compiles a script on every start."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(__file__)))
    __import__("keepers.first_process").first_process.main()
