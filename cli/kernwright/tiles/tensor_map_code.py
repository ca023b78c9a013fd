"""Spells a tensor map for the launcher, and the coordinates of its boxes for a kernel (`tiles/tma.cuh`)."""

from collections.abc import Iterable, Mapping

from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers
from kernwright.ir.poly import ZERO, Poly
from kernwright.tiles.tensor_maps import TensorMap


def coordinates(scope: Integers, values: Iterable[Poly]) -> str:
    found = [scope.integer(each) for each in values]
    texts = (f"int({each.text.code})" if each.is_wide else each.text.code for each in found)
    return f"{use('Coordinates')}<{len(found)}>{_braced(texts)}"


def map_arguments(scope: Integers, tensor_map: TensorMap, sides: Mapping[str, str]) -> str:
    """Its start and its dimensions, for `encode_tensor_map`. `sides` has a box's side along each group."""
    start = scope.member(tensor_map.element.tensor.name)
    if tensor_map.origin != ZERO:
        start = f"&{start}[{scope.text(tensor_map.origin)}]"
    dimensions = []
    for extent, stride, box, _, role, inner in tensor_map.dimensions:
        side = sides[role] + f" / {inner}" * (inner > 1) if role else str(box)
        dimensions.append(_braced([scope.text(extent), scope.text(stride), side]))
    return f"{start}, {_braced(dimensions)}"


def _braced(items: Iterable[str]) -> str:
    return f"{{{', '.join(items)}}}"
