"""What a problem is: models, their tables, beliefs, policies, families and files."""
