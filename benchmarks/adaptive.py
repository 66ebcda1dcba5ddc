"""The bayes-adaptive learner beside IDPS and the regret floors, as Markdown tables.

    python benchmarks/adaptive.py                      # everything
    python benchmarks/adaptive.py floors probes        # some parts
    python benchmarks/adaptive.py floors --only pricing-poisson

Regrets are means ± standard errors, weighted by the prior. Both learners get the same random
numbers. Times are seconds of CPU with warm kernels; planning runs on one thread.
"""

import argparse
import json
import math
import time
from pathlib import Path

import numpy as np

import beliefkit as bk
from beliefkit.models import STUDIES, Probe

REFERENCE = json.loads((Path(__file__).parents[1] / "tests/data/learning.json").read_text())
ADAPTIVE = "bayes-adaptive"
PROBES = {
    "probe": {},
    "probe, noise 0.1": {"noise": 0.1},
    "probe, noise 0.3": {"noise": 0.3},
    "probe, 2 doors left": {"clue_width": 2},
    "probe, 4 doors left": {"clue_width": 4},
    "probe, 2 doors left, noise 0.1": {"clue_width": 2, "noise": 0.1},
}
SHAPES = ("near", "far", "rewards", "hidden", "hidden rewards", "corridors")


def measure(family, episodes, replications):
    """Both learners' regrets, their paired difference, and the time to plan."""
    planning = []

    class Timed(bk.BayesAdaptive):
        def player(self, task):
            began = time.process_time()
            player = super().player(task)
            planning.append(time.process_time() - began)
            return player

    learners = {ADAPTIVE: Timed(), "idps": "idps"}
    result = bk.experiment(family, learners, episodes=episodes, replications=replications)
    final = result.regret[..., -1]
    estimates = [
        (
            family.prior @ runs.mean(1),
            math.sqrt(family.prior**2 @ runs.var(1, ddof=1) / replications),
        )
        for runs in (*final, final[0] - final[1])
    ]
    return *estimates, planning[0]


def shown(estimate, unit=1.0):
    return f"{estimate[0] / unit:.4g} ± {estimate[1] / unit:.2g}"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def floors(wanted, options):
    heading(
        "Study", ADAPTIVE, "÷ reference floor", "idps ÷ reference floor", "Planning (s)",
        "Our floor ÷ reference floor", "Floor (s)",
    )  # fmt: skip
    for name, study in STUDIES.items():
        if (reference := REFERENCE.get(name, {}).get("floor")) and wanted(name):
            ours, idps, _, planning = measure(study.family, study.episodes, options.replications)
            began = time.process_time()
            floor = bk.regret_floor(study.family, study.episodes)
            ratios = shown(ours, reference), shown(idps, reference)
            seconds = f"{time.process_time() - began:.1f}"
            row(name, shown(ours), *ratios, f"{planning:.1f}", f"{floor / reference:.3f}", seconds)


def beside_idps(problems, with_floor=True):
    heading("Family", ADAPTIVE, "idps", "Ratio", "Difference ÷ error", "Floor", "Planning (s)")
    for name, family, episodes, runs in problems:
        replications = max(runs // len(family), 8)
        ours, idps, (difference, error), planning = measure(family, episodes, replications)
        ratio = f"{ours[0] / idps[0]:.3f}" if idps[0] > 0 else ""
        score = f"{difference / error:+.1f}" if error > 1e-12 * abs(difference) else ""
        floor = f"{bk.regret_floor(family, episodes):.4g}" if with_floor else ""
        row(name, shown(ours), shown(idps), ratio, score, floor, f"{planning:.1f}")


def probes(wanted, options):
    beside_idps(
        (name, bk.Family.over(Probe(**settings), prize=range(16)), 50, options.replications)
        for name, settings in PROBES.items()
        if wanted(name)
    )


def studies(wanted, options):
    beside_idps(
        (name, STUDIES[name].family, STUDIES[name].episodes, options.replications)
        for name, reference in REFERENCE.items()
        if not reference.get("floor") and wanted(name)
    )


def generated(wanted, options):
    def problems():
        for index, count in enumerate(np.geomspace(2, 50, 30).round().astype(int)):
            random = np.random.default_rng([options.seed, index])
            shape = SHAPES[index % len(SHAPES)]
            if wanted(name := f"{index}: {count} × {shape}"):
                runs = min(options.replications, 4000) // 10
                yield name, random_family(shape, count, random), int(random.integers(10, 41)), runs

    beside_idps(problems(), with_floor=False)


def random_family(shape, count, random):
    """Candidates near each other or far apart, or that differ in rewards; MDPs and POMDPs."""
    if shape == "corridors":
        return corridors(count, random)
    states, actions, signals = random.integers((3, 2, 2), (7, 5, 4))
    horizon = int(random.integers(2, 5 if "hidden" in shape else 7))
    spread = {"near": 0.25, "far": 1.0, "hidden": 0.6}.get(shape, 0.05)

    def rows(*size):
        base = random.dirichlet(np.full(size[-1], 0.5), size[:-1])
        own = random.dirichlet(np.full(size[-1], 0.5), (count, *size[:-1]))
        return (1 - spread) * base + spread * own

    moves, sights = rows(actions, states, states), rows(actions, states, signals)
    rewards = np.tile(
        random.random(states)[:, None] + 0.3 * random.random((states, actions)), (count, 1, 1)
    )
    if "rewards" in shape:
        rewards += random.random(rewards.shape) < 0.15
    if "hidden" in shape:
        parts = zip(moves, rewards, sights, strict=True)
        models = [bk.TabularPOMDP(t, r, emission=e, horizon=horizon) for t, r, e in parts]
    else:
        models = [bk.TabularMDP(t, r, horizon=horizon) for t, r in zip(moves, rewards, strict=True)]
    prior = random.dirichlet(np.full(count, 4.0))
    return bk.Family(models, prior=prior, observe_rewards="rewards" in shape)


def corridors(count, random):
    """Each corridor costs a little at every step, and shows only at its end whether it pays."""
    ways, length = (int(size) for size in random.integers((2, 2), (5, 5)))
    won, lost = ways * length + 1, ways * length + 2
    ends = length * np.arange(1, ways + 1)
    moves = np.zeros((ways + 1, lost + 1, lost + 1))
    moves[:, :, lost] = 1
    moves[0, 1:won] = np.eye(lost + 1)[2 : won + 1]
    moves[1:, 0] = np.eye(lost + 1)[ends - length + 1]
    reward = np.zeros((lost + 1, ways + 1))
    reward[:won, 0] = [0.55, *[-0.05 / length] * (won - 1)]
    models = []
    for chance in random.beta(0.7, 1.0, (count, ways)):
        moves[0, ends] = np.outer(chance, np.eye(lost + 1)[won])
        moves[0, ends, lost] = 1 - chance
        start, final = np.eye(lost + 1)[[0, won]]
        models.append(
            bk.TabularMDP(moves, reward, start=start, final_reward=final, horizon=length + 1)
        )
    return bk.Family(models)


def main():
    parts = {part.__name__: part for part in (floors, probes, studies, generated)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--only", nargs="+", default=[""], help="families with this in their name")
    parser.add_argument("--replications", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=2027, help="of the generated families")
    options = parser.parse_args()
    warm_up = bk.Family.over(Probe(doors=2, noise=0.5), prize=range(2))
    measure(warm_up, 2, 2)
    bk.regret_floor(warm_up, 2)
    for name in options.parts or parts:
        parts[name](lambda family: any(part in family for part in options.only), options)


if __name__ == "__main__":
    main()
