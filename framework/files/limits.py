"""How large a model file may be. Each size is checked before anything of that size is built."""

BYTES = 1_000_000_000
WORD = 10_000  # bytes in one name or number
LABELS = 10_000_000  # states, actions or observations
PAIRS = 20_000_000  # states × actions
ENTRIES = 50_000_000  # probabilities of one table, with wildcards and `uniform` spelled out
OUTCOMES = 500_000_000  # possible (action, state, next state, observation), if rewards need them
