"""Thompson sampling with dynamic episodes (TSDE), and Double Thompson Sampling (DTS).

Each of the `episodes` draws a model from the posterior, which is `dirichlet` or over a
family's `candidates`. TSDE follows that model's best policy, and DTS draws one from a `mixture`.
"""
