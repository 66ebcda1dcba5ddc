"""The point-based solver beside SARSOP: the time to reach the gap that SARSOP reaches in 20 s.

    python benchmarks/point_based.py --pomdpsol PATH --corpus FOLDER [--problems hallway mit]

Both sides read a file written by `bk.write`, since published files have rounded rows that we
rescale and SARSOP does not. SARSOP stops at its time limit or at a gap of 0.001, and its time is
the one that it reports, which leaves out loading the file. Ours is warm, from the compiled model to
the solution with its policy. Memory is the peak resident size of the whole process, read from
Linux's /proc. The last table has problems that played no part in tuning. The run fails if our
bounds miss SARSOP's, or if our policy's simulated return is more than four standard errors below
our lower bound.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numba
from width.inputs import corridor

import beliefkit as bk
from beliefkit.models import RockSample

TUNED = [
    *("hallway", "tag_avoid", "tiger-grid", "4x3.95", "4x5x2.95", "network", "aloha.10", "mit"),
    *("cit", "fourth", "iff", "milos-aaai97", "query.s3", "machine", "rock-sample-7-8"),
]
ALSO_TUNED = [
    *("query.s2", "web-ad", "saci-s100-a10-z31", "paint.95", "stand-tiger.95"),
    *("rock-sample-4-4", "rock-sample-5-5", "corridor-50"),
]
HELD_OUT = ["rock-sample-5-7", "rock-sample-6-3", "corridor-15", "corridor-200"]
DECLARED = {"rock-sample": RockSample, "corridor": corridor}  # each followed by its sizes
SMALLEST_GAP = 1e-3


class Outcome(NamedTuple):
    seconds: float
    lower: float
    upper: float
    megabytes: float


def peak_megabytes(process):
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 1e3 if found else 0.0


def sarsop(path, options):
    command = [options.pomdpsol, "--timeout", str(options.seconds), "-o", os.devnull, path]
    with tempfile.TemporaryFile("w+") as log:
        process, megabytes = subprocess.Popen(command, stdout=log), 0.0
        while process.poll() is None:
            megabytes = max(megabytes, peak_megabytes(process.pid))
            time.sleep(0.05)
        log.seek(0)
        rows = [line.split() for line in log if re.match(r" \d", line)]
    if process.returncode or not rows:
        raise SystemExit(f"SARSOP did not solve {path}")
    seconds, _, _, lower, upper, *_ = map(float, rows[-1])
    return Outcome(max(seconds, 0.01), lower, upper, megabytes)  # it reports hundredths


def ours(path, gap, options):
    """In a process of its own: the outcome on one thread, the time on all, and the returns."""
    model, timer = bk.read(path), time.process_time if options.cpu_time else time.perf_counter

    def timed():
        times = []
        while len(times) < 3 and sum(times) < 1:
            began = timer()
            solution = bk.solve(model, method="point-based", tolerance=gap, time_limit=60)
            times.append(timer() - began)
        return statistics.median(times), solution

    with mock.patch.object(numba.config, "NUMBA_NUM_THREADS", 1):
        single, _ = timed()
    every, solution = timed()
    outcome = Outcome(single, solution.lower, solution.upper, peak_megabytes(os.getpid()))
    runs = bk.simulate(model, solution.policy, episodes=options.episodes)
    return outcome, every, runs.mean, runs.standard_error


def model_named(name, corpus):
    kind = name.rstrip("-0123456789")
    if kind in DECLARED:
        return DECLARED[kind](*map(int, re.findall(r"\d+", name)))
    return bk.read(corpus / f"{name}.pomdp")


def compare(name, options, folder):
    path = folder / f"{name}.pomdp"
    bk.write(model_named(name, options.corpus), path)
    peer = sarsop(path, options)
    gap = max(peer.upper - peer.lower, SMALLEST_GAP)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        own, every, mean, error = pool.apply(ours, (path, gap, options))
    rounding = 1e-5 * max(abs(peer.lower), abs(peer.upper))  # SARSOP prints six digits
    if own.upper - own.lower > gap:
        raise SystemExit(f"{name}: the gap was not reached")
    if max(own.lower, peer.lower) > min(own.upper, peer.upper) + rounding:
        raise SystemExit(f"{name}: {own} does not overlap SARSOP's {peer}")
    if mean < own.lower - 4 * error - rounding:
        raise SystemExit(f"{name}: the policy earns {mean} ± {error}, below {own.lower}")
    print(
        f"| {name} | {peer.lower:.6g} to {peer.upper:.6g} | {own.lower:.6g} to {own.upper:.6g} "
        f"| {mean:.4g} ± {error:.2g} | {peer.seconds:.2f} | {own.seconds:.3f} | {every:.3f} "
        f"| {peer.seconds / own.seconds:.1f} | {peer.seconds / every:.1f} "
        f"| {peer.megabytes:.0f} | {own.megabytes:.0f} |",
        flush=True,
    )
    return peer.seconds / own.seconds, peer.seconds / every


def table(names, options):
    threads = numba.config.NUMBA_NUM_THREADS
    print(
        "| Problem | SARSOP's bounds | Our bounds | Our policy, simulated | SARSOP, s "
        f"| Ours, 1 thread | Ours, {threads} threads | Ratio, 1 | Ratio, {threads} "
        "| SARSOP, MB | Ours, MB |\n" + "|---" * 11 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        ratios = [compare(name, options, Path(folder)) for name in names]
    single, every = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"| geometric mean | | | | | | | {single:.1f} | {every:.1f} | | |\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pomdpsol", required=True, help="SARSOP's solver")
    parser.add_argument("--corpus", type=Path, required=True, help="the folder of .pomdp files")
    parser.add_argument("--problems", nargs="+", help="file names without .pomdp, or built-ins")
    parser.add_argument("--seconds", type=float, default=20, help="SARSOP's time limit")
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, on one thread")
    options = parser.parse_args()
    small = RockSample(5, 5)
    bk.simulate(small, bk.solve(small, method="point-based", tolerance=5).policy, episodes=2)
    for names in [options.problems] if options.problems else [TUNED, ALSO_TUNED, HELD_OUT]:
        table(names, options)


if __name__ == "__main__":
    main()
