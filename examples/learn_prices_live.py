"""Price a product day by day, with an unknown demand, old logs, and a restart every morning."""

from pathlib import Path
from tempfile import TemporaryDirectory

import beliefkit as bk
from beliefkit.models import STUDIES

family = STUDIES["pricing-hierarchical"].family  # Poisson or binomial demand, three sizes of each
market = family.candidates[1]  # stands in for the real world
DAYS = 30


def sell(policy: object, seed: int) -> bk.Episode:
    (day,) = bk.simulate(market, policy, episodes=1, seed=seed).episodes
    return bk.Episode(day.actions, states=day.states)


with TemporaryDirectory() as folder:
    saved = Path(folder) / "pricing.agent"

    agent = bk.learner("idps-idps", family, episodes=DAYS)
    old_policy = bk.solve(family.models[0]).policy
    for log in range(3):
        agent.update(sell(old_policy, seed=1000 + log))
    bk.save(agent, saved)

    for day in range(DAYS):
        agent = bk.load(saved, family)
        agent.update(sell(agent.choose(), seed=day))
        bk.save(agent, saved)

for name, probability in zip(family.names, agent.posterior, strict=True):
    print(f"{probability:6.1%}  {name}")
