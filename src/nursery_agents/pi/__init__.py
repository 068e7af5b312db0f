"""Everything that is particular to the coding agent Pi. Private.

- Finding and installing Pi: `locate`, `install` and `search_programs`.
- Reading Pi's files: `settings`, `project_files`, the `agent*` modules with `front_matter`, and
  the `session*` modules.
- Preparing a child's start: `invocation`, `task_arguments`, `model_config`, `mcp_config`,
  `task_skills`, `delegation`, `preflight` and `expected`.
- Speaking Pi's RPC, without I/O: `rpc`, `translate`, `deltas`, `dialogs` and `explain`.
- Running inside Pi: the folder `extension` in a child, and `interactive.mjs`, which `loader`
  installs, in the user's own Pi.
- Running a child's Pi in a sandbox: `sandbox`.
- Running many sessions in one Node process: `host`.

The runners that use these modules are in `runners/_pi`.
"""
