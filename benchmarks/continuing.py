"""Continuing tasks: `python benchmarks/continuing.py [PART ...]`, by default the first three.

speed    steps a second on RiverSwim through `bk.experiment`, beside the same in plain Python
online   the time of one `act` and `update`, beside a Q-learner in plain Python
scale    one run of a million steps in models of 200 states
regret   the comparison in docs/continuing.md
paired   DTS beside TSDE over 1,000 runs
"""

import argparse
import math
import time
from itertools import pairwise

import numpy as np

import beliefkit as bk
from beliefkit.models import JumpRiverSwim, QueueControl, RandomMDP, RiverSwim

NAMES = ["dts", "tsde", "ucrl2", "kl-ucrl", "optimistic-q", "imed-rl"]
STEPS = 100_000


def table(columns, rows):
    for cells in (columns, ["---"] * len(columns), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print(flush=True)


def timed(options, work, *arguments, **keywords):
    began = options.clock()
    result = work(*arguments, **keywords)
    return options.clock() - began, result


def estimate(mean, error):
    digits = 0 if error >= 10 else 1
    return f"{mean:,.{digits}f} ± {error:,.{digits}f}"


class PlainTSDE:
    """As one would write it with numpy, for rewards in [0, 1]."""

    def __init__(self, reward, random):
        self.reward, self.random = reward, random
        self.moves, self.visits = np.zeros((*reward.shape, len(reward))), np.zeros(reward.shape)
        self.best, self.length, self.left = np.zeros(len(reward), int), 1, 0

    def act(self, state, time):
        if not self.left:
            rows = self.random.gamma(self.moves + 0.1)
            self.plan((1 - 1e-6) * rows / rows.sum(axis=2, keepdims=True) + 1e-6 / len(rows), time)
            self.most, self.left, self.length = 2 * self.visits, self.length + 1, 0
        return self.policy[state]

    def plan(self, rows, time):
        while True:
            gain, bias = self.evaluate(rows, self.best)
            worth = self.reward + rows @ bias
            better = worth.max(axis=1) > worth[range(len(rows)), self.best] + 1e-9
            if not better.any():
                self.policy = self.best.tolist()
                return gain
            self.best = np.where(better, worth.argmax(axis=1), self.best)

    def evaluate(self, rows, policy):
        equations = np.eye(len(rows)) - rows[range(len(rows)), policy]
        equations[:, 0] = 1
        gain, *bias = np.linalg.solve(equations, self.reward[range(len(rows)), policy])
        return gain, np.array([0, *bias])

    def update(self, state, action, next_state):
        self.moves[state, action, next_state] += 1
        self.visits[state, action] += 1
        self.length += 1
        self.left = 0 if self.visits[state, action] > self.most[state, action] else self.left - 1


class PlainDTS(PlainTSDE):
    listed = ()

    def plan(self, rows, time):
        gain = super().plan(rows, time)
        mean = sum(weight * self.evaluate(rows, policy)[0] for policy, weight in self.listed)
        kept = min(mean / gain, 1) ** time if self.listed else 0
        weights = {policy: kept * weight for policy, weight in self.listed}
        weights[tuple(self.policy)] = weights.get(tuple(self.policy), 0) + 1 - kept
        self.listed = [(policy, weight) for policy, weight in weights.items() if weight >= 1e-12]
        policies, chances = zip(*self.listed, strict=True)
        self.policy = policies[self.random.choice(len(policies), p=chances)]


class PlainUCRL2:
    def __init__(self, reward, random):
        self.reward, self.policy = reward, [0] * len(reward)
        self.moves, self.left = np.zeros((*reward.shape, len(reward))), np.zeros(reward.shape)

    def act(self, state, time):
        if not self.left[state, self.policy[state]]:
            self.left = np.maximum(self.moves.sum(axis=2), 1)
            self.plan(self.left[..., None], time + 1)
        return self.policy[state]

    def plan(self, visits, time):
        (states, actions), values = self.reward.shape, np.zeros(len(self.reward))
        radius = np.sqrt(14 * states * math.log(2 * actions * time / 0.05) / visits)
        while True:
            order = np.argsort(-values)
            mass = np.minimum((self.moves / visits)[..., order].cumsum(axis=2) + radius / 2, 1)
            worth = self.reward + np.diff(mass, prepend=0) @ values[order]
            change, values = worth.max(axis=1) - values, worth.max(axis=1)
            if np.ptp(change) < 1 / math.sqrt(time):
                self.policy = (worth >= values[:, None] - 1e-12).argmax(axis=1).tolist()
                return

    def update(self, state, action, next_state):
        self.moves[state, action, next_state] += 1
        self.left[state, action] -= 1


class PlainQLearner:
    """With no checks and no labels."""

    def __init__(self, states, actions):
        self.q = np.full((states, actions), 100.0)

    def act(self, state):
        return self.q[state].argmax()

    def update(self, state, action, reward, next_state):
        target = reward + 0.99 * self.q[next_state].max()
        self.q[state, action] += 0.1 * (target - self.q[state, action])


def plain_run(kind, model, seed):
    """Its gap regret."""
    dense, solution = model.compile().dense(), bk.solve(model, average=True)
    future = (dense.transition @ solution.bias).T
    gap = (solution.gain + solution.bias[:, None] - dense.reward - future).tolist()
    cumulative, random = dense.transition.cumsum(axis=2)[..., :-1], np.random.default_rng(seed)
    agent, state, regret = kind(dense.reward, random), 0, 0.0
    for now, chance in enumerate(random.random(STEPS).tolist()):
        action = agent.act(state, now)
        next_state = int(cumulative[action, state].searchsorted(chance, side="right"))
        agent.update(state, action, next_state)
        state, regret = next_state, regret + gap[state][action]
    return regret


def speed(options):
    """Ours is the whole call for 50 runs on one core, from the declared model."""
    rows, plain = [], {"dts": PlainDTS, "tsde": PlainTSDE, "ucrl2": PlainUCRL2}
    for name in options.learners or NAMES:
        bk.experiment(RiverSwim(), name, steps=10, replications=1)
        seconds, result = timed(options, bk.experiment, RiverSwim(), name, steps=STEPS)
        ours = 50 * STEPS / seconds / 1e6
        beside = ("", "", "")
        if name in plain:
            runs = [timed(options, plain_run, plain[name], RiverSwim(), seed) for seed in range(5)]
            seconds, regret = np.mean(runs, axis=0)
            theirs = STEPS / seconds / 1e6
            beside = (f"{theirs:.2f}", f"{regret:,.0f}", f"{ours / theirs:.0f}")
        rows.append((name, f"{ours:.1f}", f"{result.bayes_regret(name):,.0f}", *beside))
    table(["Learner", "Million steps/s", "Regret", "Plain Python", "Its regret", "Ratio"], rows)


def online(options):
    def drive(agent, states):
        for state, next_state in pairwise(states):
            agent.update(state, agent.act(state), 0.0, next_state)

    rows, states = [], np.random.default_rng(0).integers(6, size=50_001).tolist()
    agents = {name: bk.learner(name, RiverSwim()) for name in options.learners or NAMES}
    for name, agent in (agents | {"plain Q-learning": PlainQLearner(6, 2)}).items():
        drive(agent, states[:100])
        seconds, _ = timed(options, drive, agent, states)
        rows.append((name, f"{seconds / (len(states) - 1) * 1e6:.1f}"))
    table(["Learner", "act and update (µs)"], rows)


def scale(options):
    models = {
        "RandomMDP(200, 4)": RandomMDP(200, 4),
        "RiverSwim(length=200)": RiverSwim(length=200),
    }
    rows = []
    for name in options.learners or NAMES[:3]:
        rows.append([name])
        for model in models.values():
            bk.experiment(model, name, steps=1, replications=1)
            seconds, _ = timed(options, bk.experiment, model, name, steps=10**6, replications=1)
            rows[-1].append(f"{seconds:.1f}")
    table(["Learner", *(f"{label} (s)" for label in models)], rows)


def regret(options):
    models = {
        "RiverSwim": RiverSwim(),
        "JumpRiverSwim": JumpRiverSwim(),
        "RandomMDP(6, 2)": RandomMDP(6, 2),
        "RandomMDP(10, 4)": RandomMDP(10, 4),
        "QueueControl": QueueControl(),
    }
    learners = {name: name for name in options.learners or NAMES}
    learners["ucrl2, rewards unknown"] = bk.UCRL2(known_rewards=False)
    results = [bk.experiment(model, learners, steps=STEPS) for model in models.values()]
    rows = [
        (label, *(estimate(*(part[-1] for part in result.curve(label))) for result in results))
        for label in learners
    ]
    table(["Learner", *models], rows)


def paired(options):
    rows = []
    for model in (RiverSwim(), JumpRiverSwim()):
        result = bk.experiment(model, ["dts", "tsde"], steps=STEPS, replications=1000)
        (test,) = result.compare("dts", "tsde")
        means = map(estimate, result.mean[:, 0, -1], result.standard_error[:, 0, -1])
        rows.append(
            (test["candidate"], *means, estimate(test["difference"], test["standard_error"]))
        )
    table(["Model", "dts", "tsde", "Difference"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, online, scale, regret, paired)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["speed", "online", "scale"], metavar="PART")
    parser.add_argument("--learners", nargs="+", choices=NAMES)
    parser.add_argument("--cpu", action="store_true", help="measure processor time, not wall time")
    arguments = parser.parse_args()
    arguments.clock = time.process_time if arguments.cpu else time.perf_counter
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {', '.join(parts)}")
    for part in arguments.parts:
        parts[part](arguments)
