"""What must hold of any solver's answers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from numbers import Real
from typing import Any

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.tabular import Tabular
from beliefkit.solvers.problem import APPROXIMATE
from beliefkit.testing.oracles.arrays import Arrays
from beliefkit.testing.oracles.hidden import blind_values
from beliefkit.testing.oracles.observed import best_values, most_steps
from beliefkit.testing.oracles.values import most_earned, optimal_bounds
from beliefkit.testing.printing import literal
from beliefkit.testing.recipes import Keywords, build
from beliefkit.testing.search import Broken, attempt, require
from beliefkit.testing.shrinking import scaled, selected, sizes

ROUNDING = 1e-9  # relative; all that is forgiven of a stated bound


@dataclass(frozen=True)
class Claim:
    """The solver says that the optimum is in this range, give or take `slack`."""

    lower: float
    upper: float
    slack: float

    def meets(self, lower: float, upper: float) -> bool:
        return self.lower - self.slack <= upper and lower <= self.upper + self.slack

    def agrees(self, other: "Claim") -> bool:
        return self.meets(other.lower - other.slack, other.upper + other.slack)

    def mapped(self, scale: float = 1.0, shift: float = 0.0) -> "Claim":
        return Claim(scale * self.lower + shift, scale * self.upper + shift, scale * self.slack)

    def __str__(self) -> str:
        return _range(self.lower, self.upper)


@dataclass(frozen=True)
class SolverLaws:
    solve: Callable[[Any], Any]
    average: bool
    exact: bool
    tolerance: float
    resolution: float
    time_limit: float

    def listed(self, hidden: bool) -> list[Callable[[Keywords], None]]:
        common = (self.relabelled, self.scaled, self.shifted, self.convex, self.untouched)
        return [self.optimal, *common, *((self.sandwiched, self.noisier) if hidden else ())]

    def optimal(self, given: Keywords) -> None:
        model = build(given)
        truth = optimal_bounds(model, average=self.average)
        answer = attempt(lambda: self.solve(model), self.time_limit)
        claim = self._read(model, answer)
        law = "agrees with brute force" if claim.lower == claim.upper else "its bounds are true"
        hint = " For an upper bound, return (-math.inf, upper)." * (
            not self.exact and isinstance(answer, Real)
        )
        require(
            claim.meets(*truth),
            law,
            lambda: f"It gives {claim}, but the optimum is {_range(*truth)}.{hint}",
        )
        if self.exact:
            loosest = APPROXIMATE * (abs(truth[0]) + _reward_sizes(model)[-1])
            stated = min(getattr(answer, "tolerance", 0), loosest)
            accepted = max(stated, self._slack(model, truth[0], self.tolerance))
            require(
                claim.upper - claim.lower <= accepted,
                "its bounds meet",
                lambda: f"It only says {claim}. Pass exact=False if that is all it promises.",
            )
        if hasattr(answer, "policy"):
            self._earns_its_value(model, answer.policy, claim)
        if hasattr(answer, "bounds_at"):
            self._bounds_hold_elsewhere(model, answer)

    def relabelled(self, given: Keywords) -> None:
        turned = given
        for noun, count in sizes(given).items():
            turned = selected(turned, noun, np.arange(count)[::-1])
        before, after = self._claim(given), self._claim(turned)
        require(
            before.agrees(after),
            "relabelling changes nothing",
            lambda: f"It gives {before}, but {after} with every space in reverse order.",
        )

    def scaled(self, given: Keywords) -> None:
        factor = 1e3 if np.abs(given["reward"]).max() < 1 else 1e-3
        before = self._claim(given)
        after = self._claim(scaled(given, factor))
        require(
            before.mapped(scale=factor).agrees(after),
            "scaling the rewards scales the value",
            lambda: f"It gives {before}, but {after} with every reward times {factor:g}.",
        )

    def shifted(self, given: Keywords) -> None:
        if "terminal" in given:  # then the number of steps depends on the policy
            return
        extra = -2 * float(np.abs(given["reward"]).max()) or -1.0
        steps = 1.0 if self.average else most_steps(Arrays.of(build(given)))
        before, after = self._claim(given), self._claim(given | {"reward": given["reward"] + extra})
        require(
            before.mapped(shift=extra * steps).agrees(after),
            "shifting the rewards shifts the value",
            lambda: (
                f"It gives {before}. Adding {extra:g} to each step's reward must add "
                f"{extra * steps:.12g}, but it then gives {after}."
            ),
        )

    def convex(self, given: Keywords) -> None:
        ends = given["start"], np.eye(len(given["start"]))[given["start"].argmin()]
        one, other, middle = (self._claim(given | {"start": at}) for at in (*ends, sum(ends) / 2))
        hidden = "emission" in given
        lower = -math.inf if hidden else (one.lower + other.lower) / 2
        require(
            middle.agrees(Claim(lower, (one.upper + other.upper) / 2, one.slack + other.slack)),
            f"the value is {'convex' if hidden else 'linear'} in the start",
            lambda: f"It gives {one}, and {other} from {literal(ends[1])}, but {middle} half way.",
        )

    def untouched(self, given: Keywords) -> None:
        model = build(given)
        before = model.dense().keywords()
        attempt(lambda: self.solve(model), self.time_limit)
        after = model.dense().keywords()
        changed = [name for name in before if not np.array_equal(before[name], after.get(name, ()))]
        require(not changed, "leaves the model as it was", lambda: f"It changed {changed[0]}.")

    def sandwiched(self, given: Keywords) -> None:
        model, claim = Arrays.of(build(given)), self._claim(given)
        blind, seeing = (blind_values(model) @ model.start).max(), best_values(model) @ model.start
        require(
            claim.meets(blind, float(seeing)),
            "blind value ≤ POMDP value ≤ MDP value",
            lambda: (
                f"It gives {claim}, but repeating one action earns {blind:.12g}, "
                f"and seeing the state earns {seeing:.12g}."
            ),
        )

    def noisier(self, given: Keywords) -> None:
        garbled = 0.75 * given["emission"] + 0.25 * np.roll(given["emission"], 1, axis=-1)
        before, after = self._claim(given), self._claim(given | {"emission": garbled})
        require(
            replace(before, lower=-math.inf).agrees(after),
            "a noisier sensor never helps",
            lambda: f"It gives {before}, but {after} when one observation in four is garbled.",
        )

    def _earns_its_value(self, model: Tabular, policy: Any, claim: Claim) -> None:
        earned = attempt(lambda: most_earned(model, policy, self.average), self.time_limit)
        require(
            earned >= claim.lower - claim.slack,
            "the policy earns its value",
            lambda: f"It promises {claim.lower:.12g}, but its policy earns at most {earned:.12g}.",
        )

    def _bounds_hold_elsewhere(self, model: Tabular, solution: Any) -> None:
        states, last = len(model.states), (model.horizon or 1) - 1
        slope = np.arange(1, states + 1) / (states * (states + 1) / 2)
        seen = model.kind == "mdp"
        beliefs = np.eye(states)[::-1] if seen else np.array([slope, np.eye(states)[-1]])
        for stage, belief in zip(cycle((0, last, last // 2)), beliefs, strict=False):
            place = int(belief.argmax()) if seen else belief
            truth = optimal_bounds(model, belief, average=self.average, stage=stage)
            lower, upper = attempt(partial(solution.bounds_at, place, stage), self.time_limit)
            if not Claim(lower, upper, self._slack(model, truth[0], ROUNDING)).meets(*truth):
                raise Broken(
                    "its bounds are true everywhere",
                    f"bounds_at({literal(place)}, stage={stage}) says {_range(lower, upper)}, "
                    f"but the optimum is {_range(*truth)}.",
                )

    def _claim(self, given: Keywords) -> Claim:
        model = build(given)
        return self._read(model, attempt(lambda: self.solve(model), self.time_limit))

    def _read(self, model: Tabular, answer: Any) -> Claim:
        if hasattr(answer, "lower") and hasattr(answer, "upper"):
            answer = answer.lower, answer.upper
        if bounded := isinstance(answer, tuple) and len(answer) == 2:
            lower, upper = map(_number, answer)
        else:
            lower = _number(getattr(answer, "value", answer))
            upper = lower if self.exact else math.inf
        finite = min((abs(end) for end in (lower, upper) if math.isfinite(end)), default=0.0)
        slack = self._slack(model, finite, ROUNDING if bounded else self.tolerance)
        require(
            lower <= upper + slack,
            "its bounds are in order",
            lambda: f"Its lower bound is {lower:.12g} and its upper bound is {upper:.12g}.",
        )
        return Claim(lower, upper, slack)

    def _slack(self, model: Tabular, value: float, relative: float) -> float:
        """The error to forgive. Going by the median reward keeps a penalty from hiding others."""
        paid = _reward_sizes(model)
        usual = paid[(len(paid) - 1) // 2]
        steps = 1.0 if self.average else max(1.0, most_steps(Arrays.of(model)))
        threshold = self.resolution * max(1.0, paid[-1]) * steps
        return float(relative * (abs(value) + steps * usual) + threshold)


def _reward_sizes(model: Tabular) -> Floats:
    """The distinct sizes other than 0, rising; or just 1 if nothing is ever paid."""
    arrays = Arrays.of(model)
    paid = np.unique(np.abs(np.append(arrays.reward, arrays.final_reward)))
    return paid[paid > 0] if paid.any() else np.ones(1)


def _number(answer: Any) -> float:
    scalar = answer.item() if getattr(answer, "size", None) == 1 else answer
    require(
        isinstance(scalar, Real) and not math.isnan(scalar),
        "returns a value",
        lambda: f"It returned {answer!r}, not a number, a (lower, upper) pair or a Solution.",
    )
    return float(scalar)


def _range(lower: float, upper: float) -> str:
    low, high = f"{lower:.12g}", f"{upper:.12g}"
    if low == high:
        return low
    return f"at least {low}" if upper == math.inf else f"between {low} and {high}"
