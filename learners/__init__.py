"""From an unknown model to decisions."""
