"""The `beliefkit` command."""
