"""The suite that `make bench` runs, which compares this library with two other clients of Pi.

The other clients are called the peers. Each function in a `*_rows.py` module or in `curves.py`
yields rows of the table, and gets its figures from a probe that `lab.py` runs.
"""
