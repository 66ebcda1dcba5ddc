"""Anytime bounds from the start belief, tightened at the beliefs that matter most."""
