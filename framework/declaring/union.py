"""Bringing the candidates of a family over one set of states and observations."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from itertools import chain
from typing import Any, cast

import numpy as np

from beliefkit.framework.arrays import Flags, Floats, Indices, Rows
from beliefkit.framework.declaring.compiler import Source, compile_together
from beliefkit.framework.declaring.model import Declared, source_of
from beliefkit.framework.declaring.splicing import Piece, in_column_order, selected, spliced
from beliefkit.framework.labels import Space
from beliefkit.framework.table import Table
from beliefkit.framework.tabular import Model, Tabular


def compile_candidates(candidates: Sequence[Model], names: Sequence[str]) -> list[Tabular]:
    """Each declared candidate is also asked about the states of the others."""

    def source(k: int) -> Source:
        model = cast(Declared[Any, Any], candidates[k])
        kind = type(model).__name__
        return source_of(model, names[k] if kind in names[k] else f"{kind}({names[k]})")

    sources = {k: source(k) for k, model in enumerate(candidates) if isinstance(model, Declared)}
    models = {k: model.compile() for k, model in enumerate(candidates) if k not in sources}
    listed = [model.states for model in models.values()]
    known = _union([*listed, *(own.states.labels for own in sources.values())], "state")
    horizon = candidates[0].horizon
    if len(exploring := [k for k, own in sources.items() if own.states.admits]) > 1:
        # One may fail where only another leads. Each then explores alone, below, and any fault
        # of its own is raised there.
        with suppress(Exception):
            together = compile_together([source(k) for k in exploring], horizon, known)
            models.update(zip(exploring, together, strict=True))
    return [
        models[k] if k in models else compile_together([sources[k]], horizon, known)[0]
        for k in range(len(candidates))
    ]


def over_union(models: Sequence[Tabular]) -> list[Tabular]:
    """In a state that a model says nothing about, it copies the first one that does.

    It can never be there itself, so neither its value nor any likelihood changes; but its policy
    is then defined wherever another candidate leads.
    """
    states = _union([model.states for model in models], "state")
    observations = _union([model.observations for model in models], "observation")
    staged = any(model.staged for model in models)
    shared: dict[str, Any] = {"states": states, "observations": observations, "staged": staged}
    stages = range(max(len(model.tables) for model in models))
    if all(
        (model.states, model.observations) == (states, observations)
        and all(_same_gaps(model.table(stage), models[0].table(stage)) for stage in stages)
        for model in models
    ):
        return [_changed(m, tables=tuple(map(m.table, stages)), **shared) for m in models]

    places = [states.locate(model.states) for model in models]
    tables = [_tables(models, places, observations, stage) for stage in stages]
    merged = []
    for k, (model, place) in enumerate(zip(models, places, strict=True)):
        source = _sources(places, k)
        start = np.zeros(len(states))
        start[place] = model.start
        merged.append(
            _changed(
                model,
                tables=tuple(table[k] for table in tables),
                start=start,
                final_reward=np.concatenate([m.final_reward for m in models])[source],
                terminal=np.concatenate([m.terminal for m in models])[source],
                **shared,
            )
        )
    return merged


def _tables(
    models: Sequence[Tabular], places: list[Indices], observations: Space, stage: int
) -> list[Table]:
    """[candidate], at one stage."""
    pieces, sound, emissions = [], [], []
    for model, place in zip(models, places, strict=True):
        table = model.table(stage)
        rows, realised = _renumbered(table.transition, place), table.realised_reward
        if realised is not None:
            realised = _renumbered(table.transition, place, realised).weight
        moved = Table(table.first_pair, table.action, table.reward, rows, None, realised)
        explored = np.flatnonzero(~_gaps(table)).astype(np.int32)
        pieces.append(Piece(place, moved))
        sound.append(Piece(place[explored], selected(moved, explored)))
        if table.emission is not None:
            seen = observations.locate(model.observations)
            emissions.append(_renumbered(table.emission, seen))
    fallback = spliced(sound + pieces)
    everywhere = Piece(np.arange(len(fallback.first_pair) - 1, dtype=np.int32), fallback)
    gaps = ~np.isin(everywhere.states, np.concatenate([piece.states for piece in sound]))
    unexplored = gaps if gaps.any() else None
    tables = [replace(spliced([own, everywhere]), unexplored=unexplored) for own in sound]
    if not emissions:
        return tables
    # [action, state of any model]: its row among all the emissions
    width, stacked = len(models[0].actions), Rows.stacked(emissions)
    ends = np.cumsum([width * len(place) for place in places])
    row = np.hstack([r.reshape(width, -1) for r in np.split(np.arange(ends[-1]), ends[:-1])])
    return [
        replace(table, emission=stacked.take(row[:, _sources(places, k)].ravel()))
        for k, table in enumerate(tables)
    ]


def _sources(places: list[Indices], own: int) -> Indices:
    """[state]: where it is among all the models' states side by side; in model `own` if it can."""
    _, source = np.unique(np.concatenate(places), return_index=True)
    source[places[own]] = sum(map(len, places[:own])) + np.arange(len(places[own]))
    return source.astype(np.int32)


def _renumbered(rows: Rows, columns: Indices, values: Floats | None = None) -> Rows:
    """With new columns, and with `values` in place of the weights if they are given."""
    weight = rows.weight if values is None else values
    return in_column_order(Rows(rows.first, columns[rows.column], weight.copy()))


def _union(spaces: Iterable[Iterable[Any]], noun: str) -> Space:
    return Space(dict.fromkeys(chain.from_iterable(spaces)), noun)


def _gaps(table: Table) -> Flags:
    if table.unexplored is None:
        return np.zeros(len(table.first_pair) - 1, bool)
    return table.unexplored


def _same_gaps(table: Table, other: Table) -> bool:
    return np.array_equal(_gaps(table), _gaps(other))


def _changed(model: Tabular, **changes: Any) -> Tabular:
    kept = {field.name: getattr(model, field.name) for field in fields(Tabular)}
    return model.from_tables(**kept | changes)
