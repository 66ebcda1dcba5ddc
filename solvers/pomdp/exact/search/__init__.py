"""The exact value of the start belief over a finite horizon, by searching forward from it."""
