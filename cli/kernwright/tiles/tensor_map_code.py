"""Spells a tensor map for the launcher, and the coordinates of its boxes for a kernel (`tiles/tma.cuh`)."""

from collections.abc import Iterable, Mapping

from kernwright.emit.helpers import use
from kernwright.emit.integers import Integers
from kernwright.ir.poly import ZERO, Poly
from kernwright.tiles.tensor_maps import TensorMap


def coordinates(scope: Integers, values: Iterable[Poly]) -> str:
    found = [*values]
    return f"{use('Coordinates')}<{len(found)}>{_ints(scope, found)}"


def corner(scope: Integers, tensor_map: TensorMap) -> str:
    """The coordinates of a box, in either mode."""
    values, taps = [each.coordinate for each in tensor_map.dimensions], [each.tap for each in tensor_map.pixel_axes]
    if not taps:
        return coordinates(scope, values)
    return f"{use('PixelCoordinates')}<{len(values)}>{_braced([_ints(scope, values), _ints(scope, taps)])}"


def encoding(scope: Integers, name: str, tensor_map: TensorMap, sides: Mapping[str, str], start: str = "") -> str:
    """The call that fills in the map called `name`, in either mode."""
    arguments = f"{name}, {map_arguments(scope, tensor_map, sides, start)}"
    if axes := [_braced([str(x.lower), scope.text(x.upper), str(x.step)]) for x in tensor_map.pixel_axes]:
        return f"{use('encode_im2col_map')}({arguments}, {_braced(axes)})"
    return f"{use('encode_tensor_map')}({arguments})"


def map_arguments(scope: Integers, tensor_map: TensorMap, sides: Mapping[str, str], start: str = "") -> str:
    """Its start and its dimensions, for `encode_tensor_map`. `sides` has a box's side along each group."""
    if not start:
        start = scope.member(tensor_map.element.tensor.name)
        start = start if tensor_map.origin == ZERO else f"&{start}[{scope.text(tensor_map.origin)}]"
    dimensions = []
    for extent, stride, box, _, role, inner in tensor_map.dimensions:
        side = sides[role] + f" / {inner}" * (inner > 1) if role else str(box)
        dimensions.append(_braced([scope.text(extent), scope.text(stride), side]))
    return f"{start}, {_braced(dimensions)}"


def _ints(scope: Integers, values: Iterable[Poly]) -> str:
    return _braced(f"int({x.text.code})" if x.is_wide else x.text.code for x in map(scope.integer, values))


def _braced(items: Iterable[str]) -> str:
    return f"{{{', '.join(items)}}}"
