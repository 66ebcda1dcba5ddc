"""Selling a fixed stock."""

import math
from typing import Literal

from pydantic import NonNegativeFloat, PositiveInt

from beliefkit.framework.declaring.distributions import (
    Binomial,
    Distribution,
    Outcome,
    Poisson,
    Uniform,
)
from beliefkit.framework.declaring.model import MDP


class DynamicPricing(MDP[int, int]):
    """Set a price at each step, to sell a stock that is never refilled.

    Each customer buys with probability exp(-sensitivity * price). There are `market` of them: on
    average for Poisson demand, and exactly for binomial demand.
    """

    demand: Literal["poisson", "binomial"] = "poisson"
    market: NonNegativeFloat = 10
    sensitivity: NonNegativeFloat = 0.2
    prices: tuple[PositiveInt, ...] = (5, 10, 15, 20)
    capacity: PositiveInt = 4
    holding_cost: float = 0.5
    shortage_cost: float = 1
    horizon: int | None = 5

    def states(self) -> range:
        return range(self.capacity + 1)

    def actions(self) -> tuple[int, ...]:
        return self.prices

    def initial(self) -> Outcome[int]:
        return Uniform(self.states())

    def transition(self, stock: int, price: int) -> Outcome[int]:
        return self._buyers(price).map(lambda buyers: max(stock - buyers, 0))

    def reward(self, stock: int, price: int) -> float:
        def profit(buyers: int) -> float:
            sold = min(stock, buyers)
            costs = self.holding_cost * (stock - sold) + self.shortage_cost * (buyers - sold)
            return price * sold - costs

        return self._buyers(price).expect(profit)

    def _buyers(self, price: int) -> Distribution[int]:
        willing = math.exp(-self.sensitivity * price)
        if self.demand == "poisson":
            return Poisson(self.market * willing)
        return Binomial(self.market, willing)
