"""Ready-made learning problems.

All but `repair-hidden` and `probe` are the experiments of Victoria Diaz, "Information-directed
policy sampling for episodic Bayesian Markov decision processes" (2022).
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from beliefkit.framework.families.family import Family
from beliefkit.models.pricing import DynamicPricing
from beliefkit.models.probe import Probe
from beliefkit.models.queue_control import QueueControl
from beliefkit.models.repair import HiddenRepair, MachineRepair


@dataclass(frozen=True)
class Study:
    """A family of candidates, built on first use, and the number of episodes to learn it in."""

    description: str
    episodes: int
    build: Callable[[], Family] = field(repr=False)

    @cached_property
    def family(self) -> Family:
        return self.build()


def _pricing(demand: Literal["poisson", "binomial"], *markets: tuple[int, float]) -> Family:
    """A candidate for each pair of a market's size and its sensitivity to price."""
    return Family(
        DynamicPricing(demand=demand, market=size, sensitivity=sensitivity)
        for size, sensitivity in markets
    )


def _pricing_hierarchy() -> Family:
    markets = (4, 0.07), (5, 0.29), (2, 0.57)
    return Family.hierarchy(
        {"poisson": _pricing("poisson", *markets), "binomial": _pricing("binomial", *markets)}
    )


STUDIES = {
    "repair-bernoulli": Study(
        "Machine repair with an unknown chance of wear",
        40,
        lambda: Family.over(MachineRepair(), stay=[0.2, 0.4, 0.6, 0.8]),
    ),
    "repair-geometric": Study(
        "Machine repair with geometric wear of unknown rate",
        80,
        lambda: Family.over(
            MachineRepair(wear="geometric", repair_cost=8), p=[0.15, 0.3, 0.45, 0.6, 0.75, 0.9]
        ),
    ),
    "queue-poisson": Study(
        "A queue with unknown Poisson arrivals",
        60,
        lambda: Family.over(QueueControl(), arrivals=[0.2, 0.4, 0.6, 0.8]),
    ),
    "queue-binomial": Study(
        "A queue with unknown binomial arrivals",
        50,
        lambda: Family.over(
            QueueControl(waiting_cost=3, costs=(1, 3)),
            arrivals=[(3, 0.25), (3, 0.75), (5, 0.3), (5, 0.9)],
        ),
    ),
    "queue-service": Study(
        "A queue with unknown service rates",
        100,
        lambda: Family.over(
            QueueControl(arrivals=1, waiting_cost=1, costs=(4, 5)),
            service=[(0.3, 0.8), (0.2, 0.9), (0.4, 0.8)],
        ),
    ),
    "pricing-poisson": Study(
        "Pricing with unknown Poisson demand",
        60,
        lambda: _pricing("poisson", (9, 0.15), (10, 0.2), (9, 0.25), (10, 0.3)),
    ),
    "pricing-binomial": Study(
        "Pricing with unknown binomial demand",
        60,
        lambda: _pricing("binomial", (10, 0.1), (9, 0.2), (10, 0.3), (9, 0.4)),
    ),
    "pricing-hierarchical": Study(
        "Pricing where even the kind of demand is unknown", 100, _pricing_hierarchy
    ),
    "repair-hidden": Study(
        "Machine repair through a sensor, with unknown wear and accuracy",
        60,
        lambda: Family.over(HiddenRepair(), stay=[0.2, 0.5, 0.8], accuracy=[0.7, 0.9]),
    ),
    "probe": Study(
        "A prize behind one of sixteen doors, which inspecting would reveal",
        50,
        lambda: Family.over(Probe(), prize=range(16)),
    ),
}
