"""The suite that `make bench` runs, which measures all figures in docs/performance.md.

Each public function in a `*_rows.py` module or in `curves.py` gives lines of the table, and gets
its figures from a probe that `lab.py` runs. Two other Python clients of Pi are called the peers.
"""
