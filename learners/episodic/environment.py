"""The true models of a batch of runs, stepped together."""

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import kernel
from beliefkit.framework.sampling import draw
from beliefkit.learners.episodic.evidence import START, Evidence, move_row


class Environment:
    """Every step uses one random number a run, so learners that step it alike see the same luck."""

    def __init__(self, evidence: Evidence, truth: Indices, generator: np.random.Generator) -> None:
        self.evidence = evidence
        self.truth = truth  # [run]
        self.generator = generator
        self.hidden = np.zeros(len(truth), np.int32)  # [run]

    def start(self) -> Indices:
        """Begin an episode, and give each run's outcome. Then step it to the horizon."""
        self.hidden[:] = 0
        return self.step(np.full(len(self.truth), START, np.int32))

    def step(self, situation: Indices) -> Indices:
        """[run] -> [run]: the outcomes."""
        uniform = self.generator.random(len(self.truth))
        return _step(self.evidence, self.truth, situation, self.hidden, uniform)


@kernel
def _step(
    evidence: Evidence, truth: Indices, situation: Indices, hidden: Indices, uniform: Floats
) -> Indices:
    outcome = np.empty(len(truth), np.int32)
    for run in range(len(truth)):
        row = move_row(evidence, truth[run], situation[run], hidden[run])
        move = draw(evidence.moves, row, uniform[run])
        outcome[run] = evidence.outcome[move]
        hidden[run] = evidence.moves.column[move] % evidence.hidden
    return outcome
