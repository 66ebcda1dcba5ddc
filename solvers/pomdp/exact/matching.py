"""Pairing the vectors of one backup with those of the next, to close a policy graph."""

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import Alarm, has_rung, kernel


@kernel
def closest(
    old: Floats, new: Floats, witnesses: Floats, focus: float, alarm: Alarm
) -> tuple[Indices, float]:
    """For each old vector the new one that falls least below it; and the worst such fall.

    A fall at the old vector's witness belief counts `focus` times as well. All are [vector, state].
    """
    heirs, worst = np.zeros(len(old), np.int32), -np.inf
    for i in range(len(old)):
        if has_rung(alarm):
            return heirs, np.inf
        lowest, fall_there = np.inf, np.inf
        for j in range(len(new)):
            fall, at_witness = -np.inf, 0.0
            for state in range(old.shape[1]):
                fall = max(fall, old[i, state] - new[j, state])
                at_witness += witnesses[i, state] * (old[i, state] - new[j, state])
            if fall + focus * at_witness < lowest:
                heirs[i], lowest, fall_there = j, fall + focus * at_witness, fall
        worst = max(worst, fall_there)
    return heirs, worst
