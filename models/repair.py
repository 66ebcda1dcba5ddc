"""Machine repair, with the machine's condition in view or behind a sensor."""

from functools import cached_property
from typing import Literal

from pydantic import PositiveInt

from beliefkit.framework.declaring.distributions import Bernoulli, Outcome, Uniform
from beliefkit.framework.declaring.model import MDP, POMDP, Probability

Work = Literal["run", "repair"]
Reading = Literal["good", "worn"]


class MachineRepair(MDP[int, Work]):
    """Run a machine that wears, or pay to make it new.

    The condition goes from 1 (new) to `worst`, and is also the cost of running for a step.

    Bernoulli wear keeps the condition with probability `stay`, and else worsens it by one.
    Geometric wear worsens it by i with probability proportional to `p ** i`.
    """

    wear: Literal["bernoulli", "geometric"] = "bernoulli"
    stay: Probability = 0.6
    p: Probability = 0.45
    repair_cost: float = 4.5
    worst: PositiveInt = 4
    horizon: int | None = 5

    def states(self) -> range:
        return range(1, self.worst + 1)

    def initial(self) -> Outcome[int]:
        return Uniform(self.states())

    def transition(self, state: int, action: Work) -> Outcome[int]:
        if action == "repair":
            return 1
        if self.wear == "bernoulli":
            return Bernoulli(self.stay).map(
                lambda same: state if same else min(state + 1, self.worst)
            )
        weights = [self.p**steps for steps in range(self.worst - state + 1)]
        total = sum(weights)
        return {state + steps: weight / total for steps, weight in enumerate(weights)}

    def reward(self, state: int, action: Work) -> float:
        # A repaired machine then runs as new.
        return -(self.repair_cost + 1) if action == "repair" else -state


class HiddenRepair(POMDP[int, Work, Reading]):
    """Machine repair in which only a noisy sensor tells whether the condition is 3 or worse."""

    stay: Probability = 0.6
    accuracy: Probability = 0.9
    repair_cost: float = 4.5
    horizon: int | None = 6

    @cached_property
    def machine(self) -> MachineRepair:
        return MachineRepair(stay=self.stay, repair_cost=self.repair_cost)

    def states(self) -> range:
        return self.machine.states()

    def initial(self) -> Outcome[int]:
        return self.machine.initial()

    def transition(self, state: int, action: Work) -> Outcome[int]:
        return self.machine.transition(state, action)

    def observe(self, action: Work, next_state: int) -> Outcome[Reading]:
        worn = self.accuracy if next_state >= 3 else 1 - self.accuracy
        return {"good": 1 - worn, "worn": worn}

    def reward(self, state: int, action: Work) -> float:
        return self.machine.reward(state, action)
