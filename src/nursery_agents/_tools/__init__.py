"""Turning Python types and functions into tools that a model can call.

`Task` imports this package, so every program loads `answers`, `tools`, `questions` and
`user_functions`. Those modules import the modules that need slow libraries only when a typed answer
or a tool is first described.
"""
