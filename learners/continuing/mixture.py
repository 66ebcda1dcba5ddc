"""The second sampling of DTS: a weighted list of the policies that were best for earlier draws."""

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import kernel

SLOTS = 256  # a slot with no weight is free; if none is, the lightest policy gives way
LEAST_WEIGHT = 1e-12


@kernel(_nrt=False)
def kept_share(listed_gain: float, best_gain: float, steps: int) -> float:
    """The weight that stays with the list, given its mean gain and the steps taken so far."""
    if best_gain <= 0:  # only a penalty takes it below 0, where the ratio would mean nothing
        return 1.0 if listed_gain >= best_gain == 0 else 0.0
    return float(min(max(listed_gain / best_gain, 0.0), 1.0) ** float(steps))


@kernel(_nrt=False)
def slot_of(policies: Indices, weights: Floats, policy: Indices) -> int:
    """Where the policy is listed, or -1."""
    for slot in range(len(weights)):
        if weights[slot] > 0:
            state = 0
            while state < len(policy) and policies[slot, state] == policy[state]:
                state += 1
            if state == len(policy):
                return slot
    return -1


@kernel(_nrt=False)
def mix(policies: Indices, weights: Floats, best: Indices, slot: int, kept: float) -> None:
    """Move all but the share `kept` of the weight to `best`, whose `slot_of` is given."""
    if slot < 0:
        if 1 - kept < LEAST_WEIGHT:
            return
        slot = 0
        for other in range(len(weights)):
            slot = other if weights[other] < weights[slot] else slot
        weights[slot] = 0.0
        for state in range(len(best)):
            policies[slot, state] = best[state]
    total = 0.0
    for other in range(len(weights)):
        weight = kept * weights[other] + (1 - kept) * (other == slot)
        weights[other] = weight if weight >= LEAST_WEIGHT else 0.0
        total += weights[other]
    for other in range(len(weights)):
        weights[other] /= total


@kernel(_nrt=False)
def draw_slot(weights: Floats, chance: float) -> int:
    drawn = 0
    for slot in range(len(weights)):
        if weights[slot] > 0:
            drawn, chance = slot, chance - weights[slot]
            if chance < 0:
                break
    return drawn
