"""The program that runs one probe.

It reads the probe's `module.function` and arguments as JSON, and prints the figures as JSON.
"""

import json
import sys
from importlib import import_module

name, arguments = json.load(sys.stdin)
module, function = name.split(".")
print(json.dumps(getattr(import_module(f"{__package__}.{module}"), function)(**arguments)))
