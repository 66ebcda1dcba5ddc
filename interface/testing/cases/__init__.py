"""The test cases: small models and families as plain arrays, to draw, shrink and print."""
