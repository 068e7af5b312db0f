"""Turning Python types and functions into tools that a model can call.

`Task` imports this package, so every program loads `answers`, `tools` and `questions`. Those
modules import the other modules, which need slow libraries, only when a typed answer or a tool is
first described.
"""
