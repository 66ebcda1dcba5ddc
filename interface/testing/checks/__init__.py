"""The public checks. Each states its laws, and `runner` looks for a case that breaks one."""
