"""When to screen for a disease whose risk grows with age."""

from typing import Literal

from pydantic import NonNegativeFloat

from beliefkit.framework.declaring.distributions import Bernoulli, Distribution, Outcome
from beliefkit.framework.declaring.model import POMDP, Probability

Health = Literal["healthy", "early", "late", "treated", "dead"]
Care = Literal["wait", "screen", "biopsy"]
Result = Literal["nothing", "negative", "positive"]


class Screening(POMDP[Health, Care, Result]):
    """Each year: wait, take a cheap and noisy test, or take a biopsy, which treats what it finds.

    Rewards are years of life in good health. The figures are for illustration, not for medicine.
    """

    onset: Probability = 0.02  # in the first year
    mortality: Probability = 0.005  # from other causes, in the first year
    ageing: NonNegativeFloat = 0.08  # the yearly growth of both risks
    progression: Probability = 0.3
    late_mortality: Probability = 0.35
    sensitivity: Probability = 0.85
    specificity: Probability = 0.92
    screening_cost: float = 0.01
    biopsy_cost: float = 0.4
    years_after: NonNegativeFloat = 10  # what a healthy person has left at the horizon
    horizon: int = 10

    def initial(self) -> Outcome[Health]:
        return {"healthy": 1 - self.onset, "early": self.onset}

    def terminal(self, state: Health) -> bool:
        return state in ("treated", "dead")

    def transition(self, state: Health, action: Care, stage: int = 0) -> Outcome[Health]:
        if action == "biopsy" and state != "healthy":
            return "treated"
        dies = Bernoulli(self._aged(self.mortality, stage))
        return dies.then(lambda dead: "dead" if dead else self._course(state, stage))

    def observe(self, action: Care, next_state: Health) -> Outcome[Result]:
        if action != "screen":
            return "nothing"
        positive = 1 - self.specificity if next_state == "healthy" else self.sensitivity
        return {"negative": 1 - positive, "positive": positive}

    def reward(self, state: Health, action: Care, stage: int = 0) -> float:
        cost = {"wait": 0, "screen": self.screening_cost, "biopsy": self.biopsy_cost}[action]
        if action == "biopsy" and state != "healthy":
            years_left = self.horizon - stage + self.years_after
            return (0.85 if state == "early" else 0.4) * years_left - cost
        return (0.7 if state == "late" else 1) - cost

    def final_reward(self, state: Health) -> float:
        return {"healthy": 1, "early": 0.6, "late": 0.2}[state] * self.years_after

    def _aged(self, risk: float, stage: int) -> float:
        return min(1.0, risk * (1 + self.ageing) ** stage)

    def _course(self, state: Health, stage: int) -> Distribution[Health]:
        worse: Health
        if state == "healthy":
            worse, risk = "early", self._aged(self.onset, stage)
        elif state == "early":
            worse, risk = "late", self.progression
        else:
            worse, risk = "dead", self.late_mortality
        return Bernoulli(risk).map(lambda worsens: worse if worsens else state)
