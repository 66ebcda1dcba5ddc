"""The expected return of a given policy."""
