"""Choosing the speed of a server."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from beliefkit.framework.declaring.distributions import (
    Bernoulli,
    Binomial,
    Distribution,
    Outcome,
    Poisson,
    Uniform,
    independent,
)
from beliefkit.framework.declaring.model import MDP, Probability

Speed = Literal["slow", "fast"]

INDEX = {"slow": 0, "fast": 1}  # into `service` and `costs`


class QueueControl(MDP[int, Speed]):
    """Serve a queue slowly and cheaply, or fast at a higher cost. The state is its length.

    `arrivals` is the mean of a Poisson count, or the (n, p) of a binomial one.
    """

    arrivals: NonNegativeFloat | tuple[NonNegativeInt, Probability] = 0.6
    service: tuple[Probability, Probability] = (0.3, 0.8)  # slow, fast
    costs: tuple[float, float] = (3, 4)  # slow, fast
    waiting_cost: float = 2
    capacity: PositiveInt = 4
    horizon: int | None = 5

    def states(self) -> range:
        return range(self.capacity + 1)

    def initial(self) -> Outcome[int]:
        return Uniform(self.states())

    def transition(self, state: int, action: Speed) -> Outcome[int]:
        def length_after(events: tuple[int, bool]) -> int:
            arrived, served = events
            return min(self.capacity, state + arrived - served)

        service = Bernoulli(self.service[INDEX[action]] if state else 0)
        return independent(self._arrivals(), service).map(length_after)

    def reward(self, state: int, action: Speed) -> float:
        return -self.costs[INDEX[action]] - self.waiting_cost * state

    def final_reward(self, state: int) -> float:
        return -state

    def _arrivals(self) -> Distribution[int]:
        if isinstance(self.arrivals, tuple):
            return Binomial(*self.arrivals)
        return Poisson(self.arrivals)
