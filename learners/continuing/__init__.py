"""Learning in one endless run, with regret against the best long-run average reward."""
