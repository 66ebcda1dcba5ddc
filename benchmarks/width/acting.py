"""Beliefs, and running, evaluating and simulating a policy."""

from functools import partial

import plain
from inputs import TWO, Case, corridor, graph, reservoir, solved

import beliefkit as bk


def cases():
    yield Case("belief update", 5, "states", "dense NumPy", update)
    yield Case("act, MDP", 100, "states", "a dict lookup", act_mdp)
    yield Case("act, POMDP", 5, "states", "a NumPy belief update", act_pomdp, TWO)
    yield Case("action at a belief", 5, "states", "NumPy argmax", action_at, TWO)
    yield Case("evaluate, MDP", 100, "states", "300 NumPy sweeps", evaluate)
    yield Case("evaluate, POMDP", 5, "states", "300 NumPy sweeps", evaluate_graph, TWO)
    yield Case("simulate", 100_000, "steps", "NumPy over episodes", simulate)


def update(cells):
    model = corridor(cells)
    ours = partial(bk.Belief(model).update, 1, 2)
    return ours, partial(plain.bayes, model.dense(), model.start, 1, 2)


def act_mdp(levels):
    table = dict.fromkeys(range(levels), 0)
    return partial(solved(levels).policy.start().act, 7), lambda: table[7]


def act_pomdp(cells):
    run = graph(cells).policy.start()
    run.act()
    return partial(run.act, 1), update(cells)[1]


def action_at(cells):
    solution, belief = graph(cells), bk.Belief(corridor(cells))
    vectors, vector = solution.policy.alpha_vectors, belief.vector
    return partial(solution.action, belief), lambda: (vectors @ vector).argmax()


def evaluate(levels):
    model = reservoir(levels)
    return partial(bk.evaluate, model, solved(levels).policy), plain.sweeping(model)


def evaluate_graph(cells):
    return partial(bk.evaluate, corridor(cells), graph(cells).policy), plain.sweeping(
        corridor(cells)
    )


def simulate(steps):
    model, policy = reservoir(1000), solved(1000).policy
    ours = partial(bk.simulate, model, policy, steps // 100, 100)
    return ours, partial(plain.walk, model, policy.choice[0], steps // 100, 100)
