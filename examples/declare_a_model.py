"""Declare a problem as a typed class, solve it, and ask what to do.

A courier's bicycle battery drains as it is used. Each hour the courier takes a long trip, takes a
short one, or charges; a flat battery on the road ends the day.
"""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

import beliefkit as bk


class Bicycle(NamedTuple):
    charge: Annotated[int, Field(ge=0, le=5)]
    raining: bool


Job = Literal["charge", "short", "long"]


class Courier(bk.MDP[Bicycle, Job]):
    weather_change: bk.Probability = 0.2
    rescue_cost: float = 15
    horizon: int = 8

    def initial(self) -> bk.Outcome[Bicycle]:
        return Bicycle(charge=5, raining=False)

    def terminal(self, state: Bicycle) -> bool:
        return state.charge == 0

    def allowed(self, state: Bicycle, action: Job) -> bool:
        return action != "charge" or state.charge < 5

    def transition(self, state: Bicycle, action: Job) -> bk.Outcome[Bicycle]:
        raining = bk.Bernoulli(self.weather_change).map(lambda turns: state.raining != turns)
        if action == "charge":
            return raining.map(lambda rain: Bicycle(min(state.charge + 3, 5), rain))
        used = bk.Binomial(3 if action == "long" else 1, 0.8 if state.raining else 0.6)
        charge = used.map(lambda amount: max(state.charge - amount, 0))
        return bk.independent(charge, raining).map(Bicycle._make)

    def reward(self, state: Bicycle, action: Job, stage: int = 0) -> float:
        lunchtime = stage in (3, 4)
        return {"charge": 0, "short": 4, "long": 9}[action] * (2 if lunchtime else 1)

    def transition_reward(self, state: Bicycle, action: Job, next_state: Bicycle) -> float:
        return -self.rescue_cost if next_state.charge == 0 else 0


if __name__ == "__main__":
    solution = bk.solve(Courier())
    print(f"A day is worth {solution.value:.2f}. In dry weather, hour by hour:")
    for charge in range(5, 0, -1):
        jobs = (solution.action(Bicycle(charge, raining=False), hour) for hour in range(8))
        print(f"  charge {charge}:", *(f"{job:6}" for job in jobs))
