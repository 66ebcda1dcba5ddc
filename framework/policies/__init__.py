"""Rules for acting, and the runs that follow them step by step."""
