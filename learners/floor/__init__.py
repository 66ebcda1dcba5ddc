"""A lower bound on the Bayes regret of every learner."""
