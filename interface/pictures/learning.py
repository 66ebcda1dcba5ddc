"""Pictures of experiments."""

import numpy as np
from matplotlib.axes import Axes

from beliefkit.framework.errors import ModelError
from beliefkit.learners.result import Result
from beliefkit.pictures.captions import colours, legend


def regret(ax: Axes, result: Result, stage: int) -> None:
    lines = []
    for learner, colour in zip(result.learners, colours(len(result.learners)), strict=True):
        mean, error = result.curve(learner)
        lines.append((ax.plot(result.times, mean, color=colour)[0], learner))
        band = (mean - 2 * error, mean + 2 * error)
        ax.fill_between(result.times, *band, color=colour, alpha=0.2, linewidth=0)
    legend(ax, lines, "learner")
    ax.set(xlabel=result.task.unit, ylabel="cumulative regret", xlim=(0, None), ylim=(0, None))
    ax.set_title(f"Mean regret ± 2 standard errors, {result.regret.shape[2]:,} replications")


def posterior(ax: Axes, result: Result, stage: int) -> None:
    means = np.einsum("k,lkt->lt", result.task.prior, result.posterior.mean(axis=2))
    lines = [
        (ax.plot(result.times, mean, color=colour)[0], learner)
        for learner, mean, colour in zip(result.learners, means, colours(len(means)), strict=True)
        if not np.isnan(mean).any()
    ]
    if not lines:
        raise ModelError("none of these learners keeps a posterior over candidates")
    legend(ax, lines, "learner")
    ax.set(xlabel=result.task.unit, ylabel="probability", xlim=(0, None), ylim=(0, 1))
    ax.set_title("Mean posterior of the true candidate")
