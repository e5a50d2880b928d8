"""Ensue at its defaults beside its peers at their best. Run `python -m benchmarks --help`.

Each file in suites/ lists `ROWS`. A row applies a method (methods.py) to a contender
(contenders/) on one database, and may hold the figure to a target.
"""
