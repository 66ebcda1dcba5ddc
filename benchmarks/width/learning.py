"""Every learner, in an experiment and in the field."""

from functools import partial

import numpy as np
import plain
from inputs import TWO, Case, regrets, reservoir, reservoirs

import beliefkit as bk
from beliefkit.learners.registry import learner_class, learner_names


def cases():
    for name in learner_names():
        if learner_class(name).unit == "episodes":
            baseline = "NumPy posterior sampling"
            yield Case(
                f"experiment, {name}", 50, "replications", baseline, partial(batch, name), TWO
            )
            yield Case(f"one episode, {name}", 10, "states", baseline, partial(online, name), TWO)
        else:
            baseline = "Python Q-learning"
            yield Case(f"experiment, {name}", 5000, "steps", baseline, partial(run_on, name), TWO)
            yield Case(f"100 steps, {name}", 5, "states", baseline, partial(step_on, name), TWO)


def sampling(family, runs, episodes):
    transitions = np.array([model.dense().transition for model in family.models])
    policies = np.array([plain.value_iteration(model, 5) for model in family.models])
    return partial(plain.posterior_sampling, transitions, policies, runs, episodes, 5)


def batch(name, replications):
    return partial(regrets, name, replications), sampling(reservoirs(10, 5), 4 * replications, 40)


def online(name, levels):
    family = reservoirs(levels, 5)
    agent, middle = bk.learner(name, family, episodes=40), levels // 2
    # Ending before any step leaves the posterior open, so that every call has a choice to make.
    episode = bk.Episode([], states=[middle])

    def play():
        run = agent.choose().start()
        for _ in range(5):
            run.act(middle)
        agent.update(episode)

    return play, sampling(family, 1, 1)


def run_on(name, steps):
    ours = partial(bk.experiment, reservoir(10), [name], steps=steps, replications=1)
    return ours, partial(plain.q_learning, reservoir(10).dense(), steps)


def step_on(name, levels):
    model = reservoir(levels)
    agent, arrays = bk.learner(name, model), model.dense()
    return partial(plain.interact, agent, arrays, 100), partial(plain.q_learning, arrays, 100)
