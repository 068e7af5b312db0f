"""The shared host: a Node program that runs many of Pi's sessions, and what it is told. Private.

For each child it speaks the part of Pi's RPC that `RpcClient` uses, inside `frames`.
"""
