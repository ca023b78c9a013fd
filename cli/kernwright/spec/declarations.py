"""Reads sizes, scalars and tensors."""

import ast
import math
from dataclasses import replace
from typing import Any, get_args

from kernwright.errors import spec_error
from kernwright.ir.dtypes import BOOL, SCALAR_DTYPES, DType
from kernwright.ir.poly import Poly
from kernwright.ir.tensor import VECTOR_BYTES, EdgeMode, Outside, Scalar, Size, Tensor, dense_strides
from kernwright.place import Place
from kernwright.spec.model import SizeModel, TemporaryModel, TensorModel
from kernwright.spec.node import Node
from kernwright.spec.scope import Scope
from kernwright.spec.slips import FOR_OUTSIDE, instead_of_dtype
from kernwright.spec.syntax import Source, brief, subscripts

MOST_RANK = 32


def read_size(name: str, model: SizeModel, node: Node) -> Size:
    for value in model.typical:
        if not model.min <= value <= model.max:
            message = f"the typical {name}, {value}, is outside its range of {model.min} to {model.max}"
            raise spec_error(node["typical"].place, message, "change `typical`, `min` or `max`")
        if value % model.multiple_of:
            message = f"the typical {name}, {value}, is not a multiple of {model.multiple_of}"
            raise spec_error(node["typical"].place, message, f"use {value + -value % model.multiple_of}")
    if model.min < 0:
        raise spec_error(node["min"].place, f"{name} cannot be negative", "subtract where it is used instead")
    return Size(name, tuple(sorted(set(model.typical))), model.min, model.max, model.multiple_of)


def read_type(model: TemporaryModel, node: Node, scope: Scope) -> tuple[DType, tuple[Poly, ...] | None]:
    """The dtype, and the shape if there are brackets."""
    text = model.type.strip()
    is_rank_zero = "".join(text.split()).endswith("[]")
    source = Source(text[: text.rindex("[")] if is_rank_zero else text, node["type"].place_of)
    match source.expression("f16[M, 128]"):
        case ast.Name() as name:
            extents: list[ast.expr] | None = [] if is_rank_zero else None
        case ast.Subscript(ast.Name() as name) as subscript if not is_rank_zero:
            extents = subscripts(subscript)
        case ast.Attribute(ast.Name(module), word) | ast.Subscript(ast.Attribute(ast.Name(module), word)) as other:
            raise source.error(other, f"`{module}.{word}` is not a dtype", f"remove `{module}.`")
        case other:
            raise source.error(other, f"`{brief(other)}` is not a type", "write it like `f16[M, 128]`")
    if (dtype := scope.dtype(name.id)) is None:
        raise scope.unknown(source, name, "dtype", (), instead_of_dtype(name.id))
    return dtype, None if extents is None else tuple(scope.extent(source, extent) for extent in extents)


def read_scalar(name: str, dtype: DType, model: TensorModel, node: Node) -> Scalar:
    if dtype not in SCALAR_DTYPES:
        fix = f"use f32, f64, i32 or i64; or `{dtype}[]` for one value in device memory"
        raise spec_error(node.place, f"a scalar passed by value cannot be {dtype}", fix)
    for key in sorted(model.model_fields_set - {"type"}):
        raise spec_error(node.key_place(key), f"a scalar has no `{key}`", "remove it")
    return Scalar(name, dtype)


def read_tensor(
    name: str, dtype: DType, shape: tuple[Poly, ...], model: TensorModel, node: Node, scope: Scope
) -> Tensor:
    """A tensor that is neither an input nor an output yet."""
    check_rank(name, len(shape), node.place)
    strides, align = dense_strides(shape), VECTOR_BYTES
    if model.strides is not None:
        given = node["strides"]
        if len(model.strides) != len(shape):
            message = f"{name} has {len(shape)} axes but {len(model.strides)} strides"
            raise spec_error(given.place, message, "give one stride, in elements, for each axis")
        strides = tuple(scope.extent(Source(s.strip(), given[n].place_of)) for n, s in enumerate(model.strides))
        align = dtype.bytes
    if model.align is not None:
        align = model.align
        if align.bit_count() != 1 or not dtype.bytes <= align <= 4096:
            fix = f"use a power of two from {dtype.bytes}, the size of {dtype}, to 4096"
            raise spec_error(node["align"].place, f"a pointer cannot be aligned to {align} bytes", fix)
    outside = _read_outside(model.outside, dtype, node["outside"].place)
    return Tensor(name, dtype, shape, strides, align, outside, is_packed=dtype.bits < 8)


def read_temporary(name: str, model: TemporaryModel, node: Node, scope: Scope) -> Tensor:
    dtype, shape = read_type(model, node, scope)
    tensor = read_tensor(name, dtype, shape or (), TensorModel(type=model.type, outside=model.outside), node, scope)
    return replace(tensor, is_packed=False)


def check_rank(name: str, rank: int, place: Place) -> None:
    if rank > MOST_RANK:
        raise spec_error(place, f"{name} has rank {rank}, over the limit of {MOST_RANK}", "merge some axes")


def _read_outside(value: Any, dtype: DType, place: Place) -> Outside:
    if value is None or value in get_args(EdgeMode):
        mode: Outside = value
        return mode
    if (isinstance(value, bool) and dtype is not BOOL) or not isinstance(value, int | float):
        fix = FOR_OUTSIDE.get(str(value).lower(), "use a number, clamp, wrap, reflect or symmetric")
        raise spec_error(place, f"`outside` cannot be {str(value)[:60]!r}", fix)
    if dtype.lowest <= value <= dtype.highest:
        if dtype.is_float:
            return float(value)
        if value == int(value):
            return int(value)
    elif dtype.has_nan and (math.isnan(value) or (math.isinf(value) and not dtype.saturates)):
        return float(value)
    fix = f"use {'a number' if dtype.is_float else 'an integer'} from {dtype.lowest} to {dtype.highest}"
    raise spec_error(place, f"{value} does not fit {dtype}", fix)
