"""Learning in one endless run, with regret against the best long-run average reward.

A learner makes an `Algorithm` for each run from the task's `Knowledge`. An experiment plays it in
a `Rollout`, and in the field a `ContinuingAgent` passes it the user's steps.
"""
