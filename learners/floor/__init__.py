"""A lower bound on the Bayes regret of every learner: a `relaxation`, solved on a `belief_grid`."""
