"""Playing a policy in a model, at random."""
