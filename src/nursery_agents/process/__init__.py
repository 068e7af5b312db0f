"""The library's use of the operating system: starting, containing and ending processes. Private.

- `keepers/` is the program that contains each child's processes. `keeper_servers` starts that
  program, and `keeper_client` and `commands` talk to one of its keepers.
- `sandbox/` decides what a sandbox shows, and has a keeper make that sandbox with bubblewrap.
- `installing/` installs an agent program from npm.
- `pipes` and `duplex` carry a process's input and output.
- `python` and `daemon` run a module of this library in a process of its own.
- `locks`, `limits`, `inherited_state` and `support` deal with file locks, resource limits, what a
  new process inherits, and the differences between systems.
"""
