"""Playing an experiment's batches, in this thread or on an executor."""

from collections.abc import Generator
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from beliefkit.learners.learner import Batch, Player, Record


class Job(NamedTuple):
    player: int
    batch: Batch


def run_jobs(
    players: list[Player], jobs: list[Job], executor: Executor | None
) -> Generator[tuple[Job, Record], None, None]:
    """The jobs as they finish. Closing the generator cancels those that have not begun."""
    if executor is None:
        yield from ((job, players[job.player](job.batch)) for job in jobs)
        return
    portable = [_PortablePlayer(player) for player in players]
    futures = {executor.submit(_play, portable[job.player], job.batch): job for job in jobs}
    try:
        yield from ((futures[future], future.result()) for future in as_completed(futures))
    finally:
        for future in futures:
            future.cancel()


@dataclass(frozen=True, eq=False)
class _PortablePlayer:
    """Pickles once, and with any classes that a worker cannot import, such as a notebook's."""

    player: Player

    @cached_property
    def _pickled(self) -> bytes:
        import cloudpickle

        return bytes(cloudpickle.dumps(self.player))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._pickled,)


def _unpickle(pickled: bytes) -> _PortablePlayer:
    import cloudpickle

    return _PortablePlayer(cloudpickle.loads(pickled))


def _play(portable: _PortablePlayer, batch: Batch) -> Record:
    return portable.player(batch)
