"""The exact POMDP solver beside pomdp-solve, as a Markdown table.

    python benchmarks/exact.py --pomdp-solve PATH --corpus FOLDER [--only tiger network]

pomdp-solve is timed as a whole process, under each of three settings; a setting is stopped once it
is slower than the best so far. beliefkit is timed warm, from the compiled model to the solution,
as the best of three runs, in one process for each number of threads. The value functions are
compared at 1,000 random beliefs; where they differ, a search from the worst of those beliefs, which
uses no linear programme, shows which is right.
"""

import argparse
import json
import math
import os
import resource
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import beliefkit as bk

PEERS = json.loads((Path(__file__).parents[1] / "tests/data/peers.json").read_text())["pomdp-solve"]
SETTINGS = {
    "incprune generalized": ["-method", "incprune", "-inc_prune", "generalized"],
    "twopass": ["-method", "twopass"],
    "witness": ["-method", "witness"],
}
# Horizons for problems that played no part in tuning. Random ones are states-actions-observations.
HELD_OUT = {
    "cheng.D4-1.pomdp": 6,
    "paint.95.pomdp": 50,
    "marking.pomdp": 12,
    "learning.c2.pomdp": 2,
    "query.s3.pomdp": 3,
    "milos-aaai97.pomdp": 2,
    "random-4-3-3": 5,
    "random-10-4-2": 4,
}
AGREEMENT = 1e-7


def model_of(name, corpus):
    if not name.startswith("random"):
        return bk.read(corpus / name)
    states, actions, observations = map(int, name.split("-")[1:])
    rng = np.random.default_rng(0)
    return bk.TabularPOMDP(
        rng.dirichlet(np.full(states, 0.3), (actions, states)),
        rng.random((states, actions)),
        emission=rng.dirichlet(np.ones(observations), (actions, states)),
        discount=0.95,
    )


def now(cpu):
    if not cpu:
        return time.perf_counter()
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def time_ours(name, horizon, corpus, cpu):
    model, seconds = model_of(name, corpus), []
    for _ in range(4):
        began = now(cpu)
        solution = bk.solve(model, horizon=horizon, method="exact")
        seconds.append(now(cpu) - began)
    assert solution.converged
    policy = solution.policy
    return seconds[0], min(seconds[1:]), policy.alpha_vectors[: policy.first_node[1]]


def stopped_after(seconds, cpu):
    if not cpu:
        return {"timeout": seconds}
    whole = math.ceil(seconds)
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_CPU, (whole, whole))}


def time_peer(program, model, horizon, first_setting, cpu, cap):
    """Seconds, setting and vectors of the fastest setting. Both sides get the same numbers."""
    best = (cap, None, None)
    with tempfile.TemporaryDirectory() as folder:
        bk.write(model, source := Path(folder) / "model.pomdp")
        for setting in sorted(SETTINGS, key=lambda setting: setting != first_setting):
            command = [program, "-pomdp", source, "-horizon", str(horizon), "-stop_delta", "0"]
            command += [*SETTINGS[setting], "-o", "out"]
            began = now(cpu)
            try:
                limit = stopped_after(best[0], cpu)
                subprocess.run(command, cwd=folder, capture_output=True, check=True, **limit)
            except (subprocess.TimeoutExpired, subprocess.CalledProcessError):
                continue
            if (seconds := now(cpu) - began) < best[0]:
                lines = (Path(folder) / "out.alpha").read_text().split("\n")
                rows = [line.split() for line in lines if line.strip()]
                best = (seconds, setting, np.array(rows[1::2], float))
    return best


def difference(model, horizon, ours, theirs):
    beliefs = np.random.default_rng(0).dirichlet(np.ones(ours.shape[1]), 1000)
    mine, peer = (beliefs @ ours.T).max(axis=1), (beliefs @ theirs.T).max(axis=1)
    errors = np.abs(mine - peer) / np.abs(peer)
    worst = errors.argmax()
    if errors[worst] <= AGREEMENT:
        return f"{errors[worst]:.0e}"
    moved = bk.TabularPOMDP(**asdict(model.dense()) | {"start": beliefs[worst]})
    true = bk.solve(moved, horizon=horizon, method="search").value
    off = [abs(values[worst] / true - 1) for values in (mine, peer)]
    return f"{errors[worst]:.1e} (from search: ours {off[0]:.0e}, theirs {off[1]:.0e})"


def worker(threads):
    os.environ["NUMBA_NUM_THREADS"] = str(threads)
    pool = ProcessPoolExecutor(1, get_context("spawn"))
    pool.submit(int).result()  # start it while the variable is set
    return pool


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--pomdp-solve", type=Path, required=True)
    parser.add_argument("--corpus", type=Path, default=os.environ.get("BELIEFKIT_CORPUS"))
    parser.add_argument("--only", nargs="+", default=[""], help="parts of problem names")
    parser.add_argument("--cap", type=float, default=30, help="seconds for one pomdp-solve run")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    options = parser.parse_args()
    if options.corpus is None:
        parser.error("give --corpus, or set BELIEFKIT_CORPUS")
    return options


def compare(name, horizon, options, one, every):
    """Print a problem's row. Gives our first call's seconds, and the two ratios or None."""
    job = (time_ours, name, horizon, options.corpus, options.cpu)
    first, alone, ours = one.submit(*job).result()
    _, together, _ = every.submit(*job).result()
    model, hint = model_of(name, options.corpus), PEERS.get(name, {}).get("fastest")
    program = options.pomdp_solve.resolve()
    seconds, setting, theirs = time_peer(program, model, horizon, hint, options.cpu, options.cap)
    if theirs is None:
        print(f"| {name} | {horizon} | {len(ours)} | no answer in {seconds:g} s |")
        return first, None
    print(
        f"| {name} | {horizon} | {len(ours)} ({len(theirs)}) | {seconds:.2f} | {setting} "
        f"| {alone * 1e3:.1f} | {seconds / alone:.0f} "
        f"| {together * 1e3:.1f} | {seconds / together:.0f} "
        f"| {difference(model, horizon, ours, theirs)} |",
        flush=True,
    )
    return first, (seconds / alone, seconds / together)


def main():
    options, threads = parse_options(), os.cpu_count()
    print(
        "| Problem | Horizon | Vectors (theirs) | pomdp-solve, s | Setting | 1 thread, ms | Ratio "
        f"| {threads} threads, ms | Ratio | Relative difference |\n" + "|---" * 10 + "|"
    )
    groups = {"reference": {name: row["horizon"] for name, row in PEERS.items()}}
    groups["held-out"], first_calls = HELD_OUT, []
    with worker(1) as one, worker(threads) as every:
        for group, problems in groups.items():
            ratios = []
            for name, horizon in problems.items():
                if any(part in name for part in options.only):
                    first, ratio = compare(name, horizon, options, one, every)
                    first_calls.append(first)
                    if ratio:
                        ratios.append(ratio)
            if ratios:
                means = [geometric_mean(column) for column in zip(*ratios, strict=True)]
                print(f"| **{group}: geometric mean** |||||| {means[0]:.0f} || {means[1]:.0f} ||")
    if first_calls:
        print(f"\nFirst call in a process, loading or compiling kernels: {first_calls[0]:.2f} s")


if __name__ == "__main__":
    main()
