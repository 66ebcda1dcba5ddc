"""Eight floats at once, inside kernels.

The rows of a small linear programme are too short for the compiler to vectorise by itself, and it
never vectorises a search for a maximum. `Lanes` support + - * / with each other and with floats,
and become whatever vector instructions the processor has. Loads and stores are not bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8

Lanes: TypeAlias = Any

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_POSITIONS = ir.VectorType(ir.IntType(32), WIDTH)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _spread(builder: Any, value: Any) -> Any:
    """A number, in every lane."""
    if value.type == _VECTOR:
        return value
    if isinstance(value.type, ir.IntType):
        value = builder.sitofp(value, _VECTOR.element)
    first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _POSITIONS(None))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = [context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (1, 2)]
    first = cgutils.get_item_pointer(context, builder, signature.args[0], array, index)
    return builder.bitcast(first, _VECTOR.as_pointer())


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, builder, __, values: emit(builder, *(_spread(builder, v) for v in values))


def _select(builder: Any, left: Any, right: Any, yes: Any, no: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), yes, no)


def _load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    return _LANES(matrix, row, column), lambda *call: call[1].load(_address(*call), align=8)


def _store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(_spread(builder, arguments[3]), address, align=8)

    return types.void(matrix, row, column, value), emit


def _filled(_: Any, value: Any) -> Any:
    return _LANES(value), _lanewise(lambda _, value: value)


def _counting(_: Any, first: Any) -> Any:
    steps = _VECTOR([float(lane) for lane in range(WIDTH)])
    return _LANES(first), _lanewise(lambda builder, first: builder.fadd(first, steps))


def _if_greater(_: Any, left: Any, right: Any, yes: Any, no: Any) -> Any:
    return _LANES(left, right, yes, no), _lanewise(_select)


def _greater(_: Any, left: Any, right: Any) -> Any:
    return _LANES(left, right), _lanewise(lambda builder, a, b: _select(builder, a, b, a, b))


def _greatest(_: Any, lanes: Any) -> Any:
    def emit(builder: Any, lanes: Any) -> Any:
        for step in (4, 2, 1):
            other = builder.shuffle_vector(
                lanes, lanes, _POSITIONS([i ^ step for i in range(WIDTH)])
            )
            lanes = _select(builder, lanes, other, lanes, other)
        return builder.extract_element(lanes, ir.IntType(32)(0))

    return types.float64(lanes), _lanewise(emit)


load: Callable[..., Lanes] = intrinsic(_load)  # matrix[row, column : column + WIDTH]
store: Callable[..., None] = intrinsic(_store)
filled: Callable[..., Lanes] = intrinsic(_filled)
counting: Callable[..., Lanes] = intrinsic(_counting)  # first, first + 1, ...
if_greater: Callable[..., Lanes] = intrinsic(_if_greater)  # yes where left > right, else no
greater: Callable[..., Lanes] = intrinsic(_greater)  # of two, lane by lane
greatest: Callable[..., float] = intrinsic(_greatest)  # of all lanes


def _define(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: _LANES if _LANES in (a, b) else None)
    emit = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for pair in ((_LANES, _LANES), (_LANES, types.Float), (types.Float, _LANES)):
        lower_builtin(operation, *pair)(emit)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
