"""A field's tile as one of TMA's boxes, of plain bytes (`BoxTile` in `tiles/wgmma_fields.cuh`)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from kernwright.ir.dtypes import U8
from kernwright.ir.expr import read
from kernwright.ir.poly import ONE, ZERO, Poly, total
from kernwright.ir.targets import WARP
from kernwright.ir.tensor import VECTOR_BYTES
from kernwright.plan.request import Request
from kernwright.plan.tiling import Group, flatten
from kernwright.plan.transfer import LINE_BYTES
from kernwright.tiles.conversions import Source
from kernwright.tiles.fields import FOREVER, OUTER, STEP_TERMS, WORD_BITS, Fetch, Field, K, Lanes, Staging
from kernwright.tiles.tensor_maps import MOST_RANK, Dimension, TensorMap, along

_MOST_SIDE = 256
_SWIZZLE_BYTES = 1024  # Its pattern repeats after so many, and each tile starts on one.


def room(staging: Staging) -> int:
    return -(-staging.lines * staging.line_bytes // _SWIZZLE_BYTES) * _SWIZZLE_BYTES


def sides(staging: Staging) -> dict[str, int]:
    """Those of its box, by the roles of the map's dimensions."""
    slab = min(staging.line_bytes, LINE_BYTES)
    return {"SlabBytes": slab, "Lines": staging.lines, "Slabs": staging.line_bytes // slab}


def field_map(
    request: Request, groups: Sequence[Group], outer: Group, field: Field, staging: Staging
) -> TensorMap | None:
    """If TMA can move it. A subscript that is the same for a whole tile has a dimension of its own."""
    tensor, lines, box, k = field.element.tensor, field.lines, sides(staging), groups[-1]
    if not lines or staging.span or staging.copy_bytes < VECTOR_BYTES or max(box.values()) > _MOST_SIDE:
        return None

    def in_bytes(elements: Poly) -> Poly:
        return elements * tensor.bits // 8

    corner = {OUTER: Poly.of(outer.symbol), K: Poly.of(k.symbol)}
    byte, line = lines.bit.substitute(corner) // 8, lines.line.substitute(corner)
    length = (_highest(lines.bit, outer, k) + field.bits) // 8
    sizes, rest = request.kernel.size_bounds, field.element.offset
    if lines.are_even:
        pitch = in_bytes(lines.pitch) if lines.pitch != ZERO else Poly.of(VECTOR_BYTES)
        across, multiples = [Dimension(_highest(lines.line, outer, k) + 1, pitch, staging.lines, line, "Lines", 1)], []
    else:  # Each run of the rows' axes has a dimension.
        indices = rest.names.difference(sizes)
        if outer.is_sorted or not (runs := along(request, outer, rest, indices, staging.lines, "Lines", False, set())):
            return None
        across, multiples = [each._replace(stride=in_bytes(each.stride)) for each in runs[0]], runs[1]
    dimensions = [Dimension(length, ONE, box["SlabBytes"], byte, "SlabBytes", 1), *across]
    if box["Slabs"] > 1:
        slabs = Dimension(length // LINE_BYTES, Poly.of(LINE_BYTES), box["Slabs"], byte // LINE_BYTES, "Slabs", 1)
        dimensions = [Dimension(Poly.of(LINE_BYTES), ONE, LINE_BYTES, ZERO, "SlabBytes", 1), *across, slabs]
        multiples.append((length, LINE_BYTES))

    caps = []
    for subscript, extent, stride in zip(field.element.subscripts, tensor.shape, tensor.strides, strict=True):
        place = flatten(subscript, groups)
        if place.names.isdisjoint({outer.symbol, k.symbol}) and (place.names or tensor.outside is not None):
            if stride.bounds(sizes)[0] < 0 or not stride.evaluate(request.assumptions.typical):
                return None
            dimensions.append(Dimension(extent, in_bytes(stride), 1, place, "", 1))
            rest -= subscript * stride
            if tensor.outside is not None:  # An empty tensor has no map, but would still be read.
                caps.append((ONE - extent, 0))
    if flatten(rest, groups).names - {outer.symbol, k.symbol, *sizes} or len(dimensions) > MOST_RANK:
        return None
    origin = rest.substitute(dict.fromkeys(rest.names - sizes.keys(), ZERO))
    view = read(replace(tensor, dtype=U8, is_packed=False), field.element.subscripts)
    found = TensorMap(view, in_bytes(origin), tuple(dimensions), tuple(multiples), caps=tuple(caps))
    return found if found.can_assume(request) else None


def _highest(place: Poly, outer: Group, k: Group) -> Poly:
    """Each term grows with its position, unless it wraps round."""

    def own(term: Poly) -> Poly:
        if any(atom.operator == "%" for atom in term.atoms()):
            return Poly.of(term.bounds(dict.fromkeys((OUTER, K), (0, FOREVER)))[1])
        return term.substitute({OUTER: outer.extent - 1, K: k.extent - 1})

    return total(own(Poly((term,))) for term in place.terms)


def fitted(source: Source, lanes: Lanes) -> Source:
    """With the load that suits TMA's swizzle, or that shares a held field among the lanes of a row."""
    field, staging, fetch = source
    if not staging:
        is_shared = 4 * lanes.run <= field.period < FOREVER
        return source._replace(fetch=fetch._replace(way="quad")) if is_shared else source
    assert field.lines
    places = [{OUTER: 0, K: steps * STEP_TERMS} for steps in (1, 2, 4)]
    line, bit = ([each.evaluate(at) for at in places] for each in (field.lines.line, field.lines.bit))
    is_word = (fetch.bytes, fetch.terms, lanes.run) == (WORD_BITS // 8, STEP_TERMS, STEP_TERMS) and not any(line)
    if is_word and bit == [WORD_BITS, 2 * WORD_BITS, 4 * WORD_BITS] and field.lines.line.name == OUTER:
        fetch = Fetch(VECTOR_BYTES, 2, 2 * STEP_TERMS, way="words")
    wavefronts = _wavefronts(field, staging, lanes, fetch) if fetch.way == "plain" else 1
    return source._replace(fetch=fetch._replace(wavefronts=wavefronts))


def _wavefronts(field: Field, staging: Staging, lanes: Lanes, fetch: Fetch) -> int:
    """What a load takes for each that it would with no conflict, under TMA's swizzle."""
    lines = field.lines
    assert lines
    slab, size = sides(staging)["SlabBytes"], max(fetch.bytes, WORD_BITS // 8)

    def unit(lane: int) -> int:
        at = {OUTER: lane // 4, K: lane % 4 * lanes.run}
        byte = lines.bit.evaluate(at) // 8
        plain = (byte // slab * staging.lines + lines.line.evaluate(at)) * slab + byte % slab
        return int(plain ^ (plain // LINE_BYTES % (slab // VECTOR_BYTES) * VECTOR_BYTES)) // size

    together = {unit(lane) for lane in range(min(LINE_BYTES // size, WARP))}
    return max(Counter(each % (LINE_BYTES // size) for each in together).values())
