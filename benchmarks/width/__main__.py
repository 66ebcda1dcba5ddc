"""Time everything that users call, at a small size and at ten and a hundred times that size.

python benchmarks/width [WORD ...] [--corpus FOLDER]

Each figure is the least wall time of a few warm calls. Words pick the rows that contain them.
"""

import argparse
import math
import os
import tempfile
import time
from contextlib import chdir
from itertools import zip_longest
from pathlib import Path

import acting
import commands
import learning
import modelling
import results
import solving


def rounds(job, warm=True):
    """The least time of a call so far, after each round of calls."""
    best, calls, spent = math.inf, 1, 0.0
    for attempt in range(9):
        began = time.perf_counter()
        for _ in range(calls):
            job()
        taken = time.perf_counter() - began
        best, spent = min(best, taken / calls), spent + taken
        yield best
        calls = max(1, min(int(0.01 / best), 5000))
        if not warm or (attempt >= 3 and spent > 0.3) or (attempt and best > 3):
            break


def side_by_side(job, baseline, warm):
    """The two take turns, so that a slow spell of the machine falls on both."""
    times = zip(*zip_longest(rounds(job, warm), rounds(baseline), fillvalue=math.inf), strict=True)
    return map(min, times)


def shown(taken):
    unit, size = ("s", 1) if taken >= 1 else ("ms", 1e-3) if taken >= 1e-3 else ("µs", 1e-6)
    return f"{rounded(taken / size)} {unit}"


def rounded(number):
    return f"{float(f'{number:.2g}'):g}"


def row(case):
    ours, plain = [], []
    for scale in case.scales:
        job, baseline = case.build(case.size * scale)
        own, other = side_by_side(job, baseline, warm=not case.name.startswith("first run"))
        ours.append(own)
        plain.append(other)
    cells = [f"{shown(a)} ({rounded(a / b)})" for a, b in zip(ours, plain, strict=True)]
    growth = f"{ours[-1] / ours[-2]:.1f}×" if len(ours) > 1 else ""
    size = f"{case.size:,} {case.unit}"
    return [case.name, size, *cells, *[""] * (3 - len(cells)), growth, case.baseline]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--corpus", type=Path, default=os.environ.get("BELIEFKIT_CORPUS"))
    options = parser.parse_args()
    cases = [*modelling.cases(options.corpus and options.corpus.resolve())]
    for area in (solving, acting, learning, results, commands):
        cases += area.cases()
    print("| Job | Size | Time (÷ baseline) | At 10× | At 100× | Last growth | Baseline |")
    print("|---|---|--:|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for case in cases:
            if not options.words or any(word in case.name for word in options.words):
                print(f"| {' | '.join(row(case))} |", flush=True)


main()
