"""Time reading, writing, saving and loading, each beside a plain baseline, at two sizes.

python benchmarks/files.py [--corpus FOLDER] [--problems NAME ...]

The baseline of `read` only splits the file into words, that of `write` is `numpy.savetxt` of the
transition entries alone, and those of `save` and `load` are `numpy.savez` and `numpy.load` of the
solution's arrays, with no check of the model. Each figure is the least CPU time of three runs.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import sparse

import beliefkit as bk
from beliefkit.models import RockSample


def random_mdp(entries, actions=4, successors=5):
    random, states = np.random.default_rng(0), entries // (actions * successors)

    def matrix():
        weights = random.dirichlet(np.ones(successors), states).ravel()
        columns = random.integers(states, size=len(weights))
        first = np.arange(states + 1) * successors
        return sparse.csr_array((weights, columns, first), shape=(states, states))

    transition = [matrix() for _ in range(actions)]
    return bk.TabularMDP(transition, random.normal(size=(states, actions)), discount=0.9)


def seconds(job):
    times = []
    for _ in range(3):
        began = time.process_time()
        job()
        times.append(time.process_time() - began)
    return min(times)


def jobs(model, folder, original=None):
    """Each job's name, its file, and how we and the baseline do it."""
    written, saved, plain = folder / "model.pomdp", folder / "solution.bk", folder / "plain.npz"
    moves = model.table().transition
    entries = np.column_stack([moves.owners(), moves.column, moves.weight])
    yield (
        "write",
        written,
        lambda: bk.write(model, written),
        lambda: np.savetxt(folder / "plain.txt", entries, "%d %d %.17g"),
    )
    source = original or written
    yield "read", source, lambda: bk.read(source), lambda: source.read_bytes().split()
    if model.kind == "mdp":
        solution = bk.solve(model, horizon=20)
        arrays = solution.policy.choice, solution.bounds.lower, solution.bounds.upper
        yield "save", saved, lambda: bk.save(solution, saved), lambda: np.savez(plain, *arrays)
        yield "load", saved, lambda: bk.load(saved, model), lambda: dict(np.load(plain))


def main():
    builders = {
        "fourth": lambda: bk.read(options.corpus / "fourth.pomdp"),
        "rocksample-7-8": lambda: RockSample(7, 8).compile(),
        "mdp-100k": lambda: random_mdp(100_000),
        "mdp-1m": lambda: random_mdp(1_000_000),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, default=os.environ.get("BELIEFKIT_CORPUS"))
    parser.add_argument("--problems", nargs="+", choices=builders)
    options = parser.parse_args()
    problems = options.problems or [name for name in builders if options.corpus or name != "fourth"]
    if "fourth" in problems and not options.corpus:
        parser.error("fourth needs --corpus, the folder that holds fourth.pomdp")
    print("| Problem | Job | File (MB) | Seconds | Baseline | Ratio |\n|---|---|--:|--:|--:|--:|")
    for name in problems:
        original = options.corpus / "fourth.pomdp" if name == "fourth" else None
        with tempfile.TemporaryDirectory() as folder:
            for job, path, ours, baseline in jobs(builders[name](), Path(folder), original):
                taken, plain = seconds(ours), seconds(baseline)
                size = path.stat().st_size / 1e6
                figures = f"{size:.1f} | {taken:.3f} | {plain:.3f} | {taken / plain:.1f}"
                print(f"| {name} | {job} | {figures} |")


if __name__ == "__main__":
    main()
