"""Exact POMDP solvers.

`method="exact"` finds alpha vectors for every belief: `method` calls `finite` or `infinite`, which
repeat `backup`, which is built on `pruning/`. `method="search"`, in `search/`, solves only the
beliefs that the start can lead to. Both work within a `budget`.
"""
