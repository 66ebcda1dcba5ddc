"""A problem in which the informative action is optimal for no candidate."""

from typing import Literal, NamedTuple, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from beliefkit.framework.declaring.distributions import Bernoulli, Outcome, Uniform
from beliefkit.framework.declaring.model import MDP, Probability


class Clue(NamedTuple):
    """The prize seems to be behind one of the doors from `first` to `last`."""

    first: int
    last: int


Scene = Literal["start", "won", "lost"] | Clue
Choice = int | Literal["inspect"]


class Probe(MDP[Scene, Choice]):
    """Open a door, which pays 1 if the prize is there, or inspect, which pays 0 and gives a clue.

    A clue narrows the prize down to `clue_width` doors. With probability `noise` it is drawn at
    random instead.
    """

    prize: NonNegativeInt = 0
    doors: PositiveInt = 16
    clue_width: PositiveInt = 1
    noise: Probability = 0
    horizon: int | None = 1

    @model_validator(mode="after")
    def _check_prize(self) -> Self:
        if self.prize >= self.doors:
            raise ValueError(f"the prize must be behind a door from 0 to {self.doors - 1}")
        return self

    def states(self) -> list[Scene]:
        return ["start", "won", "lost", *self._clues()]

    def actions(self) -> list[Choice]:
        return [*range(self.doors), "inspect"]

    def initial(self) -> Outcome[Scene]:
        return "start"

    def transition(self, state: Scene, action: Choice) -> Outcome[Scene]:
        if action != "inspect":
            return "won" if action == self.prize else "lost"
        clues = self._clues()
        true = [clues[self.prize // self.clue_width]]
        return Bernoulli(self.noise).then(lambda garbled: Uniform(clues if garbled else true))

    def reward(self, state: Scene, action: Choice) -> float:
        return float(action == self.prize)

    def _clues(self) -> list[Clue]:
        firsts = range(0, self.doors, self.clue_width)
        return [Clue(first, min(first + self.clue_width, self.doors) - 1) for first in firsts]
