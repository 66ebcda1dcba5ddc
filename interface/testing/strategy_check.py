"""`check_strategy`: the laws of any learner over episodes, and of a strategy's weights."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.episode import Episode
from beliefkit.framework.errors import ModelError
from beliefkit.framework.family import Family
from beliefkit.learners.episodic.regret_bound import regret_bound
from beliefkit.learners.episodic.strategy import Strategy, checked_weights
from beliefkit.learners.episodic.view import Analysis, View, analysis_of
from beliefkit.learners.experiment import experiment
from beliefkit.learners.learner import Learner
from beliefkit.learners.posterior import logarithm
from beliefkit.learners.registry import learner, lookup
from beliefkit.learners.task import Task
from beliefkit.testing.candidates import Candidates, family_recipes
from beliefkit.testing.oracles.histories import histories, information_gain, posterior
from beliefkit.testing.oracles.values import optimal_value, policy_value
from beliefkit.testing.printing import literal
from beliefkit.testing.recipes import Kind, Pick, Recipe
from beliefkit.testing.search import Broken, Search, attempt, require, valid_effort
from beliefkit.testing.shrinking import is_sound

EPISODES = 4
WEIGHT_ERROR = 1e-4  # weights may come from a numerical solver


def check_strategy(
    strategy: str | Learner | type[Learner],
    seed: int = 0,
    *,
    kind: Kind | None = None,
    learns: bool = True,
    examples: int = 60,
    time_limit: float = 60.0,
    **options: Any,
) -> None:
    """Raise `AssertionError` unless a strategy, or any learner over episodes, obeys every law.

    Families of MDPs and of POMDPs are tried, unless `kind` names one. `learns=False` excuses a
    baseline that may do worse than chance even when the candidate is known. The other arguments
    are those of `check_solver`.
    """
    __tracebackhide__ = True
    chosen = lookup(strategy() if isinstance(strategy, type) else strategy)
    if chosen.unit != "episodes":
        raise ModelError(f"check_strategy is for learners over episodes, not over {chosen.unit}")
    valid_effort(chosen.agent, examples, time_limit)
    laws = _Laws(chosen, learns, time_limit)
    listed: list[Callable[[Candidates], None]] = [laws.in_the_field, laws.in_experiments]
    if isinstance(chosen, Strategy):
        listed = [laws.weighs_soundly, *listed, laws.is_shown_the_truth]
    search = Search(
        "The strategy",
        Candidates.simpler,
        Candidates.as_code,
        listed,
        admits=lambda case: is_sound(case.models[0]),
        every=3,
    )
    search.run(_cases(random.Random(seed).choice, family_recipes(kind, options), examples))


def _cases(pick: Pick, recipes: list[Recipe], count: int) -> Iterator[Candidates]:
    """MDPs come first, and POMDPs in the last third, since they take longer to prepare."""
    for index in range(count):
        recipe = recipes[-1 if 3 * index >= 2 * count else 0]
        case = Candidates.draw(pick, recipe, 4, pick((False, True)), None)
        yield case.badly_scaled(pick) if recipe.extreme and index % 4 == 3 else case


@dataclass(frozen=True)
class _Laws:
    learner: Any
    learns: bool
    time_limit: float

    def weighs_soundly(self, case: Candidates) -> None:
        analysis = analysis_of(Task.of(case.family, "episodes"))
        beliefs = _beliefs(case.family.prior)
        for episode, left in ((0, 40), (1000, 1)):
            alone = np.concatenate(
                [self._weights(analysis, b[None], episode, left) for b in beliefs]
            )
            together = self._weights(analysis, beliefs, episode, left)
            again = self._weights(analysis, beliefs, episode, left)
            if (gap := np.abs(together - again).max()) > WEIGHT_ERROR:
                detail = (
                    f"Asked twice, its weights differ by {gap:.3g}. Leave the draw to beliefkit."
                )
                raise Broken("the same view gives the same weights", detail)
            self._runs_are_independent(analysis, beliefs, alone, together, (episode, left))
        if self.learns:
            self._uses_what_it_knows(analysis)

    def in_the_field(self, case: Candidates) -> None:
        attempt(lambda: self._live(case.family), self.time_limit)

    def in_experiments(self, case: Candidates) -> None:
        family = case.family

        def run() -> Any:
            return experiment(family, [self.learner], episodes=EPISODES, replications=8, seed=0)

        first, second = attempt(run, self.time_limit), attempt(run, self.time_limit)
        require(
            np.array_equal(first.regret, second.regret),
            "the same seed gives the same experiment",
            lambda: "Two experiments with seed=0 had different regrets.",
        )
        steps, slack = np.diff(first.regret, prepend=0), _slack(family)
        require(
            (steps >= -slack).all(),
            "regret never falls",
            lambda: f"One episode of an experiment has the regret {steps.min():.12g}.",
        )
        bound, regret = regret_bound(family, EPISODES, self.learner), first.regret[0, :, :, -1]
        mean = float(family.prior @ regret.mean(axis=1))
        require(
            bound is None or mean <= bound + slack,
            "regret stays under its bound",
            lambda: f"The Bayes regret of {EPISODES} episodes is {mean:.6g}; the bound is {bound}.",
        )

    def is_shown_the_truth(self, case: Candidates) -> None:
        """The policy that it chooses is worth, and tells, what its view said."""
        family = case.family
        agent: Any = learner(self.learner, family, episodes=EPISODES)
        view, policy = agent.view, attempt(agent.choose, self.time_limit)
        values = [policy_value(model, policy) for model in family.models]
        regret = family.prior @ np.subtract([optimal_value(m) for m in family.models], values)
        gain, slack = information_gain(family, policy), _slack(family)
        fits = (np.abs(view.values - values) <= slack).all(axis=1)
        fits &= (np.abs(view.regret[0] - regret) <= slack) & np.isclose(view.information[0], gain)
        require(
            fits.any(),
            "the view agrees with brute force",
            lambda: f"Its first policy has values {values}, regret {regret} and gain {gain}.",
        )

    def _live(self, family: Family) -> None:
        agent: Any = learner(self.learner, family, episodes=EPISODES)
        pick, truth, log = random.Random(0).choice, family.models[-1], list[Episode]()
        for _ in range(EPISODES):
            policy = agent.choose()
            seen = histories(truth, policy, rewards=family.observe_rewards)
            require(
                seen == histories(truth, agent.choose(), rewards=family.observe_rewards),
                "a choice stands until the next update",
                lambda: f"After {log}, two calls of choose() gave different policies.",
            )
            log.append(Episode(**pick(list(seen))._asdict()))
            agent.update(log[-1])
            require(
                np.allclose(agent.posterior, posterior(family, log), rtol=1e-8, atol=1e-15),
                "the posterior follows Bayes' rule",
                lambda: f"After {log} it is {agent.posterior}, not {posterior(family, log)}.",
            )

    def _weights(self, analysis: Analysis, beliefs: Floats, episode: int, left: int) -> Floats:
        view = View(analysis, logarithm(beliefs), episode, left)
        try:
            return attempt(lambda: checked_weights(self.learner, view), self.time_limit)
        except Broken as broken:
            code = _view_code(beliefs, episode, left)
            if isinstance(fault := broken.__cause__, ModelError):
                raise Broken("its weights are distributions", f"{fault}.", code) from None
            broken.code = code
            raise

    def _runs_are_independent(
        self,
        analysis: Analysis,
        beliefs: Floats,
        alone: Floats,
        together: Floats,
        when: tuple[int, int],
    ) -> None:
        """A run is spared if its view differs in rounding when alone: that may break a tie."""
        view = View(analysis, logarithm(beliefs), *when)
        for run in np.flatnonzero(np.abs(alone - together).max(axis=1) > WEIGHT_ERROR):
            single = View(analysis, logarithm(beliefs[run, None]), *when)
            same = [getattr(view, n)[run] == getattr(single, n) for n in ("regret", "information")]
            if np.all(same):
                detail = f"Run {run} gets {together[run]} in this batch, but {alone[run]} alone."
                raise Broken("runs do not affect each other", detail, _view_code(beliefs, *when))

    def _uses_what_it_knows(self, analysis: Analysis) -> None:
        """Over whole rounds of episodes, so that taking the policies in turn counts as chance."""
        certain = np.eye(len(analysis.prior))
        length, regret = 3 * len(certain), View(analysis, logarithm(certain), 0, 1).regret
        weights = np.mean(
            [self._weights(analysis, certain, t, length - t) for t in range(length)], 0
        )
        lost, chance = (weights * regret).sum(axis=1), regret.mean(axis=1)
        for run in np.flatnonzero(lost > chance + WEIGHT_ERROR * regret.max(axis=1)):
            raise Broken(
                "once the candidate is known, it does no worse than chance",
                f"Its regret is {lost[run]:.6g} an episode, where a policy drawn at random has "
                f"{chance[run]:.6g}. Pass learns=False if that is intended.",
                _view_code(certain[run, None], 0, length),
            )


def _beliefs(prior: Floats) -> Floats:
    """[run, candidate]: the prior, certainty, near certainty, and one candidate ruled out."""
    certain, ramp = np.eye(len(prior)), np.arange(len(prior), dtype=float)
    rows = [prior, *certain, certain[0] + 1e-9 * prior, certain[-1] + 1e-300 * prior, 10**-ramp]
    beliefs = np.array(rows + [ramp] * (len(prior) > 2))
    return np.asarray(beliefs / beliefs.sum(axis=1, keepdims=True))


def _slack(family: Family) -> float:
    paid = [part for m in family.models for part in (m.final_reward, *(t.reward for t in m.tables))]
    return 1e-6 * (family.horizon or 1) * float(np.abs(np.concatenate(paid)).max())


def _view_code(beliefs: Floats, episode: int, left: int) -> str:
    return f"view = bk.View.of(family, {literal(beliefs)}, episode={episode}, episodes_left={left})"
