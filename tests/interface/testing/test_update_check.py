from functools import partial

import numpy as np
import pytest
from seeds import seeded

import beliefkit as bk
from beliefkit import testing

BUGS = [
    "not normalised", "no prediction", "transposed", "observes the old state", "first sensor",
    "epsilon in the denominator", "floored", "rare observations ignored", "small entries dropped",
    "from the start", "in place", "single precision",
]  # fmt: skip


def update(model, vector, action, observation, bug=None):
    m = model.dense()
    moves = m.transition[action].T if bug == "transposed" else m.transition[action]
    sensor = m.emission[0 if bug == "first sensor" else action, :, observation]
    before = m.start if bug == "from the start" else vector
    joint = {
        "no prediction": before * sensor,
        "observes the old state": (before * sensor) @ moves,
    }.get(bug, (before @ moves) * sensor)
    if bug == "rare observations ignored" and joint.sum() < 1e-9:
        return before @ moves
    with np.errstate(invalid="ignore"):
        after = joint / (joint.sum() + 1e-12 * (bug == "epsilon in the denominator"))
    if bug == "in place":
        vector[:] = after
    return {
        "not normalised": joint,
        "floored": np.maximum(after, 1e-12),
        "small entries dropped": after * (after > 1e-9),
        "single precision": after.astype(np.float32),
    }.get(bug, after)


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught_with_a_call_that_shows_it(bug):
    with pytest.raises(AssertionError, match="The update breaks the law") as caught:
        testing.check_belief_update(partial(update, bug=bug))
    message, names = str(caught.value), {}
    exec(message[message.index("import beliefkit") :], names)
    model, step = names["model"], (names["action"], names["observation"])
    lent = np.array(names["vector"], float)
    right = np.array_equal(update(model, lent, *step, bug), update(model, names["vector"], *step))
    assert not (right and lent.tolist() == names["vector"])
    assert len(model.states) <= 3


@pytest.mark.parametrize(("correct", "seed", "effort"), seeded([update], examples=8))
def test_a_correct_update_passes(correct, seed, effort):
    testing.check_belief_update(correct, seed, **effort)


def test_our_own_belief_passes():
    def ours(model, vector, action, observation):
        belief = bk.Belief(model, vector).update(action, observation)
        return [belief[state] for state in model.states]

    testing.check_belief_update(ours, terminal=True, examples=60)


def test_a_tolerance_that_would_check_nothing_is_refused():
    with pytest.raises(bk.ModelError, match="tolerance"):
        testing.check_belief_update(update, tolerance=np.inf)
