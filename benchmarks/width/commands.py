"""The command line, start-up included."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from inputs import Case, corridor, reservoir

import beliefkit as bk

MODEL = f"{Path(__file__).resolve().with_name('inputs.py')}:Reservoir"
BARE = "importing numpy, scipy.sparse, numba and pydantic"
FIRST_RUNS = (
    "solve tiger --horizon 6",
    "solve tiger",
    "solve machine-repair",
    "solve river-swim --average",
    "solve rock-sample --set n=4 --set k=4",
    "solve corridor.pomdp --tolerance 0.3",  # too hard for the exact method that is tried first
    "learn repair-bernoulli",
    "learn river-swim --steps 1000",
)


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    environment["PYTHONDONTWRITEBYTECODE"] = ""  # or imports would swamp both sides
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)


bare_import = partial(python, "-c", "import numpy, scipy.sparse, numba, pydantic")
beliefkit = partial(python, "-m", "beliefkit")


def command(words, size):
    if "model.pomdp" in words:
        bk.write(reservoir(size), "model.pomdp")
    arguments = [MODEL if word == "CLASS" else word.format(size) for word in words.split()]
    return partial(beliefkit, *arguments), bare_import


def first_run(words, _):
    def run():
        with tempfile.TemporaryDirectory() as empty:
            beliefkit(*words.split(), NUMBA_CACHE_DIR=empty)

    bk.write(corridor(8), "corridor.pomdp")
    return run, bare_import


def cases():
    for words in ("solve tiger", "solve tiger --horizon 6", "list"):
        yield Case(f"`beliefkit {words}`", 1, "call", BARE, partial(command, words), (1,))
    for name, words, size, unit in (
        ("solve FILE", "solve model.pomdp", 1000, "states"),
        ("solve CLASS", "solve CLASS --set levels={}", 1000, "states"),
        ("solve --plot", "solve model.pomdp --plot picture.png", 1000, "states"),
        ("simulate", "simulate model.pomdp", 1000, "states"),
        ("check", "check CLASS --set levels={}", 1000, "states"),
        ("convert", "convert CLASS out.pomdp --set levels={}", 1000, "states"),
        ("learn", "learn pricing-poisson --replications {}", 100, "replications"),
        ("learn --steps", "learn river-swim --steps {}", 10_000, "steps"),
    ):
        yield Case(f"`beliefkit {name}`", size, unit, "the same", partial(command, words), (1, 10))
    for words in FIRST_RUNS:
        yield Case(
            f"first run of `{words}`", 1, "call", "the same", partial(first_run, words), (1,)
        )
