"""The scope tree and its entry points. Start reading at `scope_tree.py`."""
