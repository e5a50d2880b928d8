"""Every public operation, timed through the library, its async twin, the CLI and the web.

Run `python -m benchmarks.wide --help`. The operations are listed in operations.py.
"""
