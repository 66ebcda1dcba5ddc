"""Arrays that grow at the end."""

from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from beliefkit.framework.arrays import Indices, Rows

Item = TypeVar("Item", bound=np.generic)


class Pile(Generic[Item]):
    """`items` is a view, which is stale after the next `add`."""

    def __init__(self, items: NDArray[Item]) -> None:
        self.items = self._room = items

    def add(self, items: Any, count: int | None = None) -> None:
        """With `count`, the items are broadcast to that many."""
        begin = len(self.items)
        end = begin + (len(items) if count is None else count)
        if end > len(self._room):
            self._room = np.empty((end + end // 2, *self.items.shape[1:]), self.items.dtype)
            self._room[:begin] = self.items
        self._room[begin:end] = items
        self.items = self._room[:end]

    def cut(self, length: int) -> None:
        self.items = self._room[:length]


class RowPile:
    def __init__(self, rows: Rows) -> None:
        self._first, self._column, self._weight = Pile(rows[0]), Pile(rows[1]), Pile(rows[2])

    @property
    def rows(self) -> Rows:
        return Rows(self._first.items, self._column.items, self._weight.items)

    def add(self, rows: Rows) -> Indices:
        """Gives the numbers of the new rows."""
        begin = len(self._first.items) - 1
        self._first.add(rows.first[1:] + self._first.items[-1])
        self._column.add(rows.column)
        self._weight.add(rows.weight)
        return np.arange(begin, len(self._first.items) - 1, dtype=np.int32)
