"""Every solver, under every criterion."""

import math
from functools import partial

import plain
from inputs import TWO, Case, Reservoir, corridor, reservoir, solved

import beliefkit as bk
from beliefkit.solvers.registry import methods

CRITERIA = {"finite": {"horizon": 50}, "discounted": {}, "average": {"average": True}}


def cases():
    for method in methods("mdp"):
        for criterion in sorted(method.criteria & set(CRITERIA)):
            name = f"solve MDP, {criterion}, {method.name}"
            sweeps = 50 if criterion == "finite" else 300
            build = partial(solve_mdp, sweeps, {"method": method.name, **CRITERIA[criterion]})
            size = 10 if method.name == "lp" else 100
            yield Case(name, size, "states", f"{sweeps} NumPy sweeps", build)
    yield Case("solve MDP, total, auto", 100, "states", "300 NumPy sweeps", solve_total)
    yield Case("solve MDP, constrained", 10, "states", "300 NumPy sweeps", solve_constrained)
    for name in ("auto", "search", "exact"):
        build = partial(solve_short, name)
        yield Case(f"solve POMDP, horizon 2, {name}", 5, "states", "NumPy expectimax", build, TWO)
    for name in ("point-based", "fast-informed", "qmdp", "blind"):
        build = partial(solve_endless, name)
        yield Case(f"solve POMDP, discounted, {name}", 5, "states", "300 NumPy sweeps", build, TWO)


def solve_mdp(sweeps, request, levels):
    return partial(solved, levels, **request), plain.sweeping(reservoir(levels), sweeps)


def solve_total(levels):
    class Leaking(Reservoir):
        def terminal(self, level):
            return level == 0

        def transition(self, level, release):
            kept = super().transition(level, release)
            return bk.Bernoulli(0.05).then(lambda burst: 0 if burst else kept)

    model = Leaking(levels=levels, discount=1).compile()
    return partial(bk.solve, model, horizon=math.inf), plain.sweeping(model)


def solve_constrained(levels):
    return solve_mdp(300, {"constraints": [bk.AtMost(lambda _, release: release, 20)]}, levels)


def solve_short(method, cells):
    model = corridor(cells)
    ours = partial(bk.solve, model, horizon=2, method=method)
    return ours, partial(plain.expectimax, model.dense(), model.start, 2)


def solve_endless(method, cells):
    model = corridor(cells)
    return partial(bk.solve, model, method=method, discount=0.7, tolerance=0.3), plain.sweeping(
        model
    )
