"""Solvers for models whose state is seen.

`finite`, `discounted`, `average` and `total` each hold the dynamic programming methods for one
criterion. `lp` holds the linear programmes, `constrained` adds limits on costs, and `methods`
chooses among them.
"""
