"""The program that runs beside a supervisor: one warden, and a keeper per child. Private.

    supervisor ── warden ─┬─ keeper ── Pi ── ...
                          └─ keeper ── Pi ── ...

A bare interpreter imports this package under its own name, so that a keeper is small and cheap
to fork. It must import nothing from the rest of the library.
"""
