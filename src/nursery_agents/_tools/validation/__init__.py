"""Checking JSON data against a JSON Schema, in time that is linear in the data.

A model writes the data, so the `jsonschema` package cannot serve. That package's time doubles with
each level of a recursive `anyOf`, is quadratic under `uniqueItems`, and has no bound in a pattern.

`schemas` reads a schema once. `validation` applies the keywords of `assertions` and `applicators`
step by step, and `pacing` spreads those steps over the event loop and a thread.
"""
