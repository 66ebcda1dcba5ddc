"""All the T, O or R statements of a file, as arrays, and which of them has the last word."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.files.preamble import ANY, Axis
from beliefkit.framework.files.tokens import Integers, Tokens

NONE = -1  # in place of a statement


class Body(IntEnum):
    NUMBERS = 0
    UNIFORM = 1
    IDENTITY = 2
    RESET = 3


# The words that may stand for the numbers, by keyword, and after how many fields.
_SHORTHANDS = {
    "T": {Body.UNIFORM: (1, 2), Body.IDENTITY: (1,), Body.RESET: (2,)},
    "O": {Body.UNIFORM: (1, 2), Body.IDENTITY: (1,)},
    "R": {},
}


@dataclass(frozen=True, eq=False)
class Statements:
    """Each names its first `depth` axes in fields, and its body spans the remaining axes."""

    tokens: Tokens
    keyword: str
    axes: Sequence[Axis]
    head: Integers  # [statement] -> the token of its keyword
    depth: Integers  # [statement]
    index: Integers  # [axis, statement]: ANY for `*`, and past the depth
    body: Integers  # [statement] -> Body
    first_number: Integers  # [statement + 1]
    numbers: Floats

    @classmethod
    def parse(
        cls,
        tokens: Tokens,
        keyword: str,
        axes: Sequence[Axis],
        head: Integers,
        depth: Integers,
        stop: Integers,
    ) -> Self:
        if (deep := depth > len(axes)).any():
            is_mdp_reward = keyword == "R" and len(axes) < 4
            hint = "; without 'observations:' the file is an MDP" if is_mdp_reward else ""
            raise tokens.error(
                head[deep.argmax()], f"'{keyword}:' takes at most {len(axes)} fields{hint}"
            )
        index = np.full((len(axes), len(head)), ANY)
        for place, axis in enumerate(axes):
            named = depth > place
            index[place, named] = axis.find(tokens, head[named] + 1 + place)
        begin = head + 1 + depth
        counts = stop - begin
        body = np.zeros(len(head), np.int64)
        for shorthand, depths in _SHORTHANDS[keyword].items():
            single = np.flatnonzero((counts == 1) & (depth >= depths[0]) & (depth <= depths[-1]))
            body[single[tokens.equal(begin[single], shorthand.name.lower().encode())]] = shorthand
        counts[body != Body.NUMBERS] = 0
        numbers = tokens.numbers(spans(begin, counts))
        first_number = np.concatenate([[0], np.cumsum(counts)])
        statements = cls(tokens, keyword, axes, head, depth, index, body, first_number, numbers)
        statements._check_lengths()
        return statements

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @cached_property
    def body_sizes(self) -> Integers:
        """[depth] -> how many numbers follow that many fields"""
        return np.cumprod([1, *self.shape[::-1]])[::-1]

    def latest(self, among: Integers, cells: Sequence[Any]) -> Integers:
        """For each cell, the last of `among` that covers it, or NONE.

        `cells` has one array of indices for each of the leading axes; the others are ignored.
        """
        winner = np.full(len(cells[0]), NONE)
        index = self.index[: len(cells), among]
        patterns = (1 << np.arange(len(cells))) @ (index != ANY)
        for pattern in np.flatnonzero(np.bincount(patterns)):
            alike = np.flatnonzero(patterns == pattern)
            keys, wanted = np.zeros(len(alike), np.int64), np.zeros(len(winner), np.int64)
            for axis, size in enumerate(self.shape[: len(cells)]):
                if pattern >> axis & 1:
                    keys, wanted = keys * size + index[axis, alike], wanted * size + cells[axis]
            order = np.argsort(keys, kind="stable")
            keys = keys[order]
            found = np.searchsorted(keys, wanted, side="right") - 1
            covering = np.where(keys[found] == wanted, among[alike[order]][found], NONE)
            np.maximum(winner, covering, out=winner)
        return winner

    def values(self, cells: Sequence[Any]) -> Floats:
        """The number that each cell ends up with, where every body is numbers; 0 if unmentioned."""
        winner = self.latest(np.arange(len(self.head)), cells)
        given = winner != NONE
        winner = winner[given]
        flat = np.ravel_multi_index(tuple(cells), self.shape)[given]
        within = flat % self.body_sizes[self.depth[winner]]
        values = np.zeros(len(given))
        values[given] = self.numbers[self.first_number[winner] + within]
        return values

    def spelled(self, statement: Any) -> str:
        """As in `T: listen : *`."""
        fields = self.head[statement] + 1 + np.arange(self.depth[statement])
        return f"{self.keyword}: " + " : ".join(self.tokens.quoted(f)[1:-1] for f in fields)

    def _check_lengths(self) -> None:
        counts, needed = np.diff(self.first_number), self.body_sizes[self.depth]
        if (wrong := (self.body == Body.NUMBERS) & (counts != needed)).any():
            at = wrong.argmax()
            layout = " × ".join(f"{len(a):,} {a.noun}s" for a in self.axes[self.depth[at] :])
            raise self.tokens.error(
                self.head[at],
                f"'{self.spelled(at)}' needs "
                + (f"{needed[at]:,} numbers ({layout})" if layout else "one number")
                + f", but has {counts[at]:,}",
            )
        if self.shape[-1] != self.shape[1] and (square := self.body == Body.IDENTITY).any():
            raise self.tokens.error(
                self.head[square.argmax()], "identity needs as many observations as states"
            )


def spans(begin: Any, counts: Any) -> Integers:
    """The ranges begin[i] to begin[i] + counts[i] - 1, one after another."""
    ends = np.cumsum(counts)
    return np.asarray(np.repeat(begin - (ends - counts), counts) + np.arange(counts.sum()))
