"""The shared host, a Node program that runs many Pi sessions in one process. Private.

The `.mjs` files are the program, which begins in `main.mjs`. The Python files start the program and
build its messages. For each child, the host speaks the part of Pi's RPC that `RpcClient` uses,
wrapped in the frames of `frames.py`.
"""
