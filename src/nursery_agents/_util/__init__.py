"""Additions to trio and the standard library."""
