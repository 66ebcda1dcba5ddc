import random
from itertools import count
from typing import Literal

import numpy as np
import pytest

import beliefkit as bk
from beliefkit import models, testing

Place = Literal["home", "road", "ditch", "goal"]


class Trip(bk.MDP[Place, Literal["wait", "drive", "race"]]):
    def initial(self):
        return "home"

    def transition(self, state, action):
        if action == "wait":
            return state
        return {"road": 0.5, "ditch": 0.5} if action == "race" else bk.Uniform(["road", "goal"])

    def reward(self, state, action):
        return -1

    def terminal(self, state):
        return state == "goal"


class Stuck(Trip):
    def transition(self, state, action):
        return state if state == "ditch" else super().transition(state, action)


@pytest.mark.parametrize("name", models.MODELS)
def test_every_built_in_passes(name):
    testing.check_model(models.MODELS[name]())


def test_a_sound_model_has_no_findings():
    assert testing.findings(Trip()) == []
    testing.check_model(Trip().compile(), strict=True)


def test_a_dead_end_is_a_fault_only_where_it_leaves_no_total():
    with pytest.raises(AssertionError, match=r"fault: dead end: .* the state 'ditch'"):
        testing.check_model(Stuck())
    (finding,) = testing.findings(Stuck(discount=0.9))
    assert (finding.fault, finding.law) == (False, "dead end")


def test_a_dead_end_whose_costs_can_be_stopped_is_only_a_note():
    class Resting(Stuck):
        def reward(self, state, action):
            return 0 if (state, action) == ("ditch", "wait") else -1

    assert [(f.fault, f.law) for f in testing.findings(Resting())] == [(False, "dead end")]


def test_a_loop_that_pays_for_ever_is_a_fault():
    class Paid(Trip):
        def reward(self, state, action):
            return 1

    with pytest.raises(AssertionError, match=r"fault: no total: .* unbounded"):
        testing.check_model(Paid())
    assert testing.findings(Paid(horizon=3)) == []


def test_a_hidden_dead_end_is_a_fault_too():
    moves = [np.eye(3)[[1, 1, 2]], np.eye(3)[[2, 1, 2]]]
    ends = {"start": [1, 0, 0], "terminal": [False, False, True]}
    model = bk.TabularPOMDP(moves, -np.ones((3, 2)), emission=np.ones((2, 3, 1)), **ends)
    assert [(f.fault, f.law) for f in testing.findings(model)] == [(True, "dead end")]


def test_a_method_that_raises_fails_the_check():
    class Careless(Trip):
        def reward(self, state, action):
            return {"wait": 0, "drive": -1}[action]

    with pytest.raises(AssertionError, match=r"does not compile: KeyError\('race'\)"):
        testing.check_model(Careless())


def test_notes_name_the_labels_and_fail_only_a_strict_check():
    class Careful(Trip):
        def transition(self, state, action):
            return super().transition(state, "drive" if action == "race" else action)

    assert [str(finding) for finding in testing.findings(Careful())] == [
        "note: unreachable state: no policy leads from the start to the state 'ditch'",
        "note: duplicate actions: 'drive', 'race' do the same everywhere",
    ]
    testing.check_model(Careful())
    with pytest.raises(AssertionError, match="duplicate actions"):
        testing.check_model(Careful(), strict=True)


def test_parts_that_are_never_used_are_noted():
    barred = bk.TabularMDP(np.ones((2, 1, 1)), [[0, 1]], allowed=[[True, False]])
    assert [f.law for f in testing.findings(barred)] == ["unused action", "no reward"]
    deaf = bk.TabularPOMDP([[[1]]], final_reward=[1], emission=[[[1, 0]]])
    assert [f.law for f in testing.findings(deaf)] == ["unused observation", "unused reward"]


def test_actions_that_differ_only_in_what_they_show_are_not_duplicates():
    swap, blind = np.eye(2)[::-1], np.full((2, 2), 0.5)
    model = bk.TabularPOMDP([swap, swap], np.ones((2, 2)), emission=[np.eye(2), blind])
    assert testing.findings(model) == []


def test_the_edge_of_what_was_explored_is_no_dead_end():
    class Walk(bk.MDP[int, Literal[1, -1]]):
        def initial(self):
            return 0

        def transition(self, state, action):
            return state + action

        def reward(self, state, action):
            return state

    assert testing.findings(Walk(horizon=3)) == []


@pytest.mark.parametrize("method", ["initial", "transition", "reward", "terminal"])
def test_a_method_that_samples_is_named(method):
    draw = random.Random(0)
    samplers = {
        "initial": lambda self: draw.choice(["home"] * 9 + ["road"]),
        "transition": lambda self, state, action: draw.choice(["road", "goal"]),
        "reward": lambda self, state, action: draw.gauss(0, 1),
        "terminal": lambda self, state: draw.random() < 0.1,
    }
    sampled = type("Sampled", (Trip,), {method: samplers[method], "__module__": __name__})
    with pytest.raises(AssertionError, match=rf"not deterministic: {method}\("):
        testing.check_model(sampled())


def test_a_method_that_drifts_slowly_is_caught():
    calls = count()

    class Drifting(Trip):
        def reward(self, state, action, stage: int = 0):
            return next(calls) // 100

    assert [finding.law for finding in testing.findings(Drifting(horizon=2))] == [
        "not deterministic"
    ]


def test_a_model_that_does_not_compile_fails():
    class Leaky(Trip):
        def transition(self, state, action):
            return {"goal": 0.9}

    with pytest.raises(AssertionError, match=r"sums to 0\.9"):
        testing.check_model(Leaky())
