"""Models as text files, in Cassandra's `.pomdp` format."""
