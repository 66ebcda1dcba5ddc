"""Problems of any size."""

from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

import beliefkit as bk

TWO = (1, 10)  # scales for a case that would take too long at a hundred times its size


class Case(NamedTuple):
    name: str
    size: int
    unit: str
    baseline: str
    build: Callable  # size -> (our call, the baseline's)
    scales: tuple[int, ...] = (1, 10, 100)


class Reservoir(bk.MDP[int, Literal[0, 1, 2, 3]]):
    """Release water for power, against uncertain rain."""

    levels: int = 100
    rain: bk.Probability = 0.4
    discount: float = 0.95

    def states(self):
        return range(self.levels)

    def initial(self):
        return self.levels // 2

    def transition(self, level, release):
        left = max(level - release, 0)
        return bk.Binomial(4, self.rain).map(lambda rain: min(left + rain, self.levels - 1))

    def reward(self, level, release):
        return min(level, release) ** 0.5 * (1 + level / self.levels) - 3 * (
            level > self.levels - 3
        )


@cache
def reservoir(levels):
    return Reservoir(levels=levels).compile()


@cache
def reservoirs(levels, horizon=None):
    return bk.Family.over(Reservoir(levels=levels, horizon=horizon), rain=[0.2, 0.35, 0.5, 0.65])


@cache
def corridor(cells):
    """A robot on a ring, which sees the colour of the floor and is paid for docking in cell 0."""
    ring = np.arange(cells)

    def move(by):
        stay = sparse.eye_array(cells, format="csr")
        return 0.9 * stay[(ring + by) % cells] + 0.1 * stay

    colour = np.random.default_rng(1).integers(3, size=cells)
    reward = np.zeros((cells, 3))
    reward[:, 2] = np.where(ring % 5 == 0, 4, -2)
    emission = np.tile(0.1 + 0.7 * np.eye(3)[colour], (3, 1, 1))
    return bk.TabularPOMDP([move(-1), move(1), move(2)], reward, emission=emission, discount=0.9)


def solved(levels, **criterion):
    return bk.solve(reservoir(levels), **criterion)


def graph(cells):
    return bk.solve(corridor(cells), method="point-based", discount=0.7, tolerance=0.3)


def regrets(name, replications):
    return bk.experiment(reservoirs(10, 5), [name], episodes=40, replications=replications)
