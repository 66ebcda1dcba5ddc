"""Stocking a shop whose demand follows the seasons."""

from pydantic import Field, NonNegativeFloat, PositiveInt

from beliefkit.framework.declaring.distributions import Distribution, Outcome, Poisson
from beliefkit.framework.declaring.model import MDP


class SeasonalInventory(MDP[int, int]):
    """Order stock each month; it arrives at once, and demand that finds none is lost.

    For a service level, limit the expected number of months with a stock-out:
    `solve(model, constraints=[AtMost(model.stockout, 0.05 * 12)])`.
    """

    demand: tuple[NonNegativeFloat, ...] = Field(  # the mean of each month; the seasons repeat
        default=(3, 3, 4, 5, 6, 8, 9, 8, 6, 4, 5, 9), min_length=1
    )
    capacity: PositiveInt = 20
    price: float = 5
    unit_cost: float = 3
    order_cost: float = 4
    holding_cost: float = 0.5
    salvage: float = 1
    horizon: int = 12

    def states(self) -> range:
        return range(self.capacity + 1)

    def actions(self) -> range:
        return range(self.capacity + 1)

    def allowed(self, stock: int, order: int) -> bool:
        return stock + order <= self.capacity

    def initial(self) -> Outcome[int]:
        return 0

    def transition(self, stock: int, order: int, stage: int = 0) -> Distribution[int]:
        return self._demand(stage).map(lambda wanted: max(stock + order - wanted, 0))

    def reward(self, stock: int, order: int) -> float:
        return -self.unit_cost * order - self.order_cost * (order > 0)

    def transition_reward(self, stock: int, order: int, left: int) -> float:
        return self.price * (stock + order - left) - self.holding_cost * left

    def final_reward(self, stock: int) -> float:
        return self.salvage * stock

    def stockout(self, stock: int, order: int, stage: int = 0) -> float:
        """The probability that some of this month's demand is lost."""
        return self._demand(stage).expect(lambda wanted: wanted > stock + order)

    def _demand(self, stage: int) -> Distribution[int]:
        return Poisson(self.demand[stage % len(self.demand)])
