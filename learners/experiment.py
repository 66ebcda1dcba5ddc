"""Running learners side by side, with each candidate in turn as the truth."""

import math
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Executor, as_completed
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from beliefkit.framework.criterion import valid_count
from beliefkit.framework.errors import ModelError
from beliefkit.framework.family import Family
from beliefkit.framework.tabular import Model
from beliefkit.learners.learner import Batch, Learner, Player, Record
from beliefkit.learners.registry import lookup, name_of, task_for
from beliefkit.learners.result import Result
from beliefkit.learners.task import Task

Learners: TypeAlias = str | Learner | Iterable[str | Learner] | Mapping[str, str | Learner]
Job: TypeAlias = tuple[int, Batch]  # which learner, on which runs

# Batches fix the random numbers, so their sizes must never depend on the workers.
BATCH_SIZE = {"episodes": 256, "steps": 4}
MOST_BATCHES = 64
MOST_RECORDS = 500_000_000


def experiment(
    family: Family | Model,
    learners: Learners,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    replications: int = 50,
    seed: int = 0,
    executor: Executor | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Result:
    """Measure regret over `episodes`, or over the `steps` of a continuing task.

    The learners share the environment's random numbers. The result depends on the seed, and not
    on the executor. `progress(done, total)` is called with counts of runs as they finish.
    """
    if (episodes is None) == (steps is None):
        raise ModelError("give either episodes=, or steps= for a continuing task")
    if executor is not None and not isinstance(executor, Executor):
        raise ModelError(
            "executor= takes a concurrent.futures executor, such as ProcessPoolExecutor() "
            f"or a Dask client's get_executor(), not {executor!r}"
        )
    labelled = _labelled(learners)
    task = task_for(labelled.values(), family, episodes, steps)
    replications = valid_count(replications, "replications")
    seed = valid_count(seed, "seed", least=0)
    shape = (len(labelled), len(task.models), replications, episodes or len(task.times))
    if math.prod(shape) > MOST_RECORDS:
        raise ModelError(
            f"this experiment would record {math.prod(shape):,} regrets, and the limit is "
            f"{MOST_RECORDS:,}: ask for fewer replications"
        )
    players = [chosen.player(task) for chosen in labelled.values()]
    jobs = list(product(range(len(players)), _batches(task, replications, seed)))
    regret, posterior = np.full((2, *map(int, shape)), np.nan)
    done = 0
    with closing(_played(players, jobs, executor)) as finished:
        for (index, batch), record in finished:
            regret[index, batch.truth, batch.replication] = record.regret
            if record.posterior is not None:
                posterior[index, batch.truth, batch.replication] = record.posterior
            done += len(batch.truth)
            if progress is not None:
                progress(done, math.prod(shape[:3]))
    # A copy of the task leaves its large tables behind.
    return Result(replace(task), labelled, regret, posterior)


def _labelled(learners: Learners) -> dict[str, Learner]:
    if isinstance(learners, Mapping):
        pairs = [(str(label), lookup(wanted)) for label, wanted in learners.items()]
    else:
        alone = isinstance(learners, str | Learner) or not isinstance(learners, Iterable)
        asked: list[Any] = [learners] if alone else list(learners)
        names = [each if isinstance(each, str) else name_of(lookup(each)) for each in asked]
        pairs = []
        for name, each in zip(names, asked, strict=True):
            needs_settings = isinstance(each, Learner) and names.count(name) > 1
            pairs.append((f"{name}({each})" if needs_settings else name, lookup(each)))
    if not pairs:
        raise ModelError("an experiment needs at least one learner")
    label, count = Counter(label for label, _ in pairs).most_common(1)[0]
    if count > 1:
        raise ModelError(f"the learner {label!r} is listed twice; give {{label: learner}} instead")
    return dict(pairs)


def _batches(task: Task, replications: int, seed: int) -> list[Batch]:
    runs = np.arange(len(task.models) * replications, dtype=np.int32)
    count = min(math.ceil(len(runs) / BATCH_SIZE[task.unit]), MOST_BATCHES)
    parts = np.array_split(runs, count)
    return [Batch(part // replications, part % replications, seed) for part in parts]


def _played(
    players: list[Player], jobs: list[Job], executor: Executor | None
) -> Generator[tuple[Job, Record], None, None]:
    if executor is None:
        yield from (((index, batch), players[index](batch)) for index, batch in jobs)
        return
    parcels = [_Parcel(player) for player in players]
    futures = {executor.submit(_play, parcels[job[0]], job[1]): job for job in jobs}
    try:
        yield from ((futures[future], future.result()) for future in as_completed(futures))
    finally:
        for future in futures:
            future.cancel()


@dataclass(frozen=True, eq=False)
class _Parcel:
    """A player that takes its classes along if a worker cannot import them, as from a notebook."""

    player: Player

    @cached_property
    def packed(self) -> bytes:
        import cloudpickle

        return bytes(cloudpickle.dumps(self.player))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (self.packed,)


def _unpacked(packed: bytes) -> _Parcel:
    import cloudpickle

    return _Parcel(cloudpickle.loads(packed))


def _play(parcel: _Parcel, batch: Batch) -> Record:
    return parcel.player(batch)
