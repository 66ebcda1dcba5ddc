"""Markov chains: their structure, their linear equations and their exact values."""
