"""Write a small POMDP solver with a bug that Tiger does not show, and let the kit find it."""

import numpy as np

import beliefkit as bk
from beliefkit import models, testing


def expectimax(model, weigh):
    arrays = model.dense()

    def value(belief, steps):
        if steps == 0:
            return belief @ arrays.final_reward
        totals = belief @ arrays.reward
        for action, (moves, sensor) in enumerate(
            zip(arrays.transition, arrays.emission, strict=True)
        ):
            for likelihood in sensor.T:
                joint = weigh(belief, moves, likelihood)
                if (chance := joint.sum()) > 0:
                    totals[action] += arrays.discount * chance * value(joint / chance, steps - 1)
        return totals.max()

    return value(arrays.start, arrays.horizon)


def first_attempt(model):
    """The bug: the observation is weighed against the state before the move."""
    return expectimax(model, lambda belief, moves, likelihood: (belief * likelihood) @ moves)


def corrected(model):
    return expectimax(model, lambda belief, moves, likelihood: (belief @ moves) * likelihood)


tiger = models.Tiger(horizon=3).compile()
print(
    "The first attempt is right on Tiger:", np.isclose(first_attempt(tiger), bk.solve(tiger).value)
)

try:
    testing.check_solver(first_attempt, kind="pomdp", criterion="finite")
except AssertionError as failure:
    print(failure)

testing.check_solver(corrected, kind="pomdp", criterion="finite")
print("\nThe corrected solver obeys every law.")
