"""Learning as planning, in the Bayes-adaptive MDP (`bamdp`).

The `learner` acts by one step of `lookahead`, to a plan from `value_iteration` or to an
`information_price`. `planning` builds both, and chooses between them and IDPS by `racing`.
"""
