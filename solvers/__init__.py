"""From a known model to a `Solution`."""
