"""Run coding agents as supervised children in a trio nursery.

The folders, from the bottom up. A folder imports only from the folders before it.

    _util/         additions to trio and the standard library
    _tools/        Python types and functions as a model's tools
    _values/       frozen data, and the table of a child's states
    _secrets/      finding and masking secrets
    process/       the operating system: processes, pipes and locks
    pi/, acp/      Pi's protocol and files; the Agent Client Protocol and the agents that speak it
    store/         the SQLite store
    _workspace/    where a child works, and the supervisor's own commands there
    runners/       the runner contract, and the runners
    _limits/       who may start
    _child/        one child's state and handle
    _persistence/  a supervisor's use of its store
    _delegation/   what an agent asks of the supervisor
    _supervisor/   the scope tree and its entry points; start reading at `scope_tree.py`
    _merge/        the merge queue, and sending work back to its agent
    testing/       the scripted model and runner
    otel/          spans for OpenTelemetry
    _fronts/       the thread that runs trio for a program without trio
    aio/, sync/    the library for asyncio; the library for blocking code
    batch/         task files, output files and the report
    cli/           the command line
"""

import lazy_loader

# `__init__.pyi` lists the public names. Each one's module is imported when the name is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
