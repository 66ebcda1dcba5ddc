"""The tiger problem of Kaelbling, Littman and Cassandra."""

from enum import Enum
from typing import Literal

from beliefkit.framework.declaring.distributions import Outcome, Uniform
from beliefkit.framework.declaring.model import POMDP, Probability


class Side(Enum):
    LEFT = "left"
    RIGHT = "right"


Move = Literal["listen", "left", "right"]


class Tiger(POMDP[Side, Move, Side]):
    """A tiger is behind one of two doors: listen for it, or open one."""

    accuracy: Probability = 0.85
    discount: float = 0.95

    def initial(self) -> Outcome[Side]:
        return Uniform(Side)

    def transition(self, state: Side, action: Move) -> Outcome[Side]:
        return state if action == "listen" else Uniform(Side)

    def observe(self, action: Move, next_state: Side) -> Outcome[Side]:
        if action != "listen":
            return Uniform(Side)
        return {side: self.accuracy if side is next_state else 1 - self.accuracy for side in Side}

    def reward(self, state: Side, action: Move) -> float:
        return -1 if action == "listen" else -100 if action == state.value else 10
