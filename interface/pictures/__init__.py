"""Plots, and policy graphs as DOT."""
