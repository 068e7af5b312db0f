"""The program that runs beside a supervisor: one keeper server, and a keeper per child. Private.

    supervisor ── keeper server ─┬─ keeper ── Pi ── ...
                                 └─ keeper ── Pi ── ...

A keeper starts its child's program, which we call the leader. The leader and all its
descendants are the child's tree. The keeper ends the tree when the supervisor orders that, or dies.

A keeper may have a sandbox (`sandbox.py`), whose own first process then starts the leader.

A bare interpreter imports this package under the name `keepers`, so that a keeper is small and
cheap to fork. The package must therefore import nothing from the rest of the library.
"""
