"""Bringing the candidates of a family over one set of states and observations."""

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from beliefkit.framework.arrays import Flags, Indices, Rows
from beliefkit.framework.declaring.compiler import compile_together
from beliefkit.framework.declaring.model import Declared, source_of
from beliefkit.framework.declaring.splicing import (
    Piece,
    selected,
    selected_rows,
    spliced,
    stacked_rows,
)
from beliefkit.framework.labels import Space
from beliefkit.framework.table import Table
from beliefkit.framework.tabular import Model, Tabular


def compile_candidates(candidates: Sequence[Model], names: Sequence[str]) -> list[Tabular]:
    """Each declared candidate is also asked about the states of the others."""
    sources = {
        k: source_of(model, f"{type(model).__name__} ({names[k]})")
        for k, model in enumerate(candidates)
        if isinstance(model, Declared)
    }
    models = {k: model.compile() for k, model in enumerate(candidates) if k not in sources}
    listed = [model.states for model in models.values()]
    known = _union([*listed, *(source.states for source in sources.values())], "state")
    exploring = [k for k, source in sources.items() if source.states.admits]
    for group in filter(None, [exploring, *([k] for k in sources if k not in exploring)]):
        compiled = compile_together([sources[k] for k in group], candidates[0].horizon, known)
        models.update(zip(group, compiled, strict=True))
    return [models[k] for k in range(len(candidates))]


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

    places = [_positions(model.states, states) for model in models]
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
        rows, order = _renumbered(table.transition, place)
        realised = None if table.realised_reward is None else table.realised_reward[order]
        moved = Table(table.first_pair, table.action, table.reward, rows, None, realised)
        explored = np.flatnonzero(~_gaps(table)).astype(np.int32)
        pieces.append(Piece(place, moved))
        sound.append(Piece(place[explored], selected(moved, explored)))
        if table.emission is not None:
            seen = _positions(model.observations, observations)
            emissions.append(_renumbered(table.emission, seen)[0])
    fallback = spliced(sound + pieces)
    everywhere = Piece(np.arange(len(fallback.first_pair) - 1, dtype=np.int32), fallback)
    gaps = ~np.isin(everywhere.states, np.concatenate([piece.states for piece in sound]))
    unexplored = gaps if gaps.any() else None
    tables = [replace(spliced([own, everywhere]), unexplored=unexplored) for own in sound]
    if not emissions:
        return tables
    # [action, state of any model]: its row among all the emissions
    width, stacked = len(models[0].actions), stacked_rows(emissions)
    ends = np.cumsum([width * len(place) for place in places])
    row = np.hstack([r.reshape(width, -1) for r in np.split(np.arange(ends[-1]), ends[:-1])])
    return [
        replace(table, emission=selected_rows(stacked, row[:, _sources(places, k)].ravel()))
        for k, table in enumerate(tables)
    ]


def _sources(places: list[Indices], own: int) -> Indices:
    """[state]: where it is among all the models' states side by side; in model `own` if it can."""
    _, source = np.unique(np.concatenate(places), return_index=True)
    source[places[own]] = sum(map(len, places[:own])) + np.arange(len(places[own]))
    return source.astype(np.int32)


def _renumbered(rows: Rows, columns: Indices) -> tuple[Rows, Indices]:
    """With new columns; and where each entry came from."""
    entries = (np.arange(len(rows.column), dtype=np.int32), columns[rows.column], rows.first)
    matrix = sparse.csr_array(entries).sorted_indices()
    return Rows(rows.first, matrix.indices.astype(np.int32), rows.weight[matrix.data]), matrix.data


def _union(spaces: Iterable[Iterable[Any]], noun: str) -> Space:
    return Space(dict.fromkeys(chain.from_iterable(spaces)), noun)


def _positions(labels: Space, union: Space) -> Indices:
    return np.array([union.positions[label] for label in labels], np.int32)


def _gaps(table: Table) -> Flags:
    return (
        np.zeros(len(table.first_pair) - 1, bool) if table.unexplored is None else table.unexplored
    )


def _same_gaps(table: Table, other: Table) -> bool:
    return np.array_equal(_gaps(table), _gaps(other))


def _changed(model: Tabular, **changes: Any) -> Tabular:
    kept = {field.name: getattr(model, field.name) for field in fields(Tabular)}
    return model.from_tables(**kept | changes)
