"""Pydantic 2's types in answers, in tools' arguments and in tools' results.

`recognition` tells which part of a type is Pydantic's, and imports nothing of Pydantic. The other
modules are imported only for such a part, and so only by a program that has loaded Pydantic itself.
"""
