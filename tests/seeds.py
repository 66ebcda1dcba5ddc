"""How the search for false alarms is spread over seeds."""

import os
from itertools import cycle, product

SEEDS = range(20)


def seeded(subjects, examples):
    """(subject, seed, keywords for the check). The subjects take the seeds in turn, with few
    examples; with BELIEFKIT_THOROUGH=1 each takes every seed, at default settings."""
    if os.environ.get("BELIEFKIT_THOROUGH"):
        return [(subject, seed, {}) for subject, seed in product(subjects, SEEDS)]
    turns = zip(cycle(subjects), SEEDS, strict=False)
    return [(subject, seed, {"examples": examples}) for subject, seed in turns]
