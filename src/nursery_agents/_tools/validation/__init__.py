"""Checking JSON data against a JSON Schema, in time that is linear in the data.

The `jsonschema` package cannot serve, because a model writes the data: its time doubles with each
level of a recursive `anyOf`, is quadratic under `uniqueItems`, and has no bound in a pattern.

`schemas` reads a schema once. `validation` applies the keywords of `assertions` and `applicators`
step by step, and `pacing` spreads those steps over the event loop and a thread.
"""
