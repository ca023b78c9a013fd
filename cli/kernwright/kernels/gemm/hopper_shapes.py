"""The tiles and clusters that Hopper's search tries, and the pins that name them.

Shapes are wgmma's, whose rows come in sixty-fours. Pins speak of the output's, so any other `m` swaps the operands.
"""

from collections.abc import Iterator
from itertools import product

from kernwright.kernels.gemm.hopper_costs import PING_PONG_WARPS
from kernwright.plan.request import Request
from kernwright.tiles.mmas import MOST_WGMMA_COLUMNS, WGMMA_ROWS
from kernwright.tiles.shapes import Extents, Shape

MOST_CLUSTER_BLOCKS = 8  # More are not portable.
LEAST_COLUMNS = 8
_WIDTH_STEP = 16
_ROWS_AND_WARPS = (64, 4), (128, 4), (128, 8), (256, 8)
_SHARERS = (1, 1), (2, 1), (1, 2)
_MOST_SWAPPED_OUTPUTS = 2**24  # With more, there are so many waves that a last tile of 128 rows wastes little.
_FEW_WAVES = 4  # With more, a fuller last one does not pay for an epilogue in chunks of 16 columns.
_LEAST_ITERATIONS = 4  # For each block that shares K.


def swaps(request: Request, sizes: Extents) -> list[bool]:
    """The ways round that are worth a search."""
    if tile := request.pinned("tile"):
        return [tile[0] % WGMMA_ROWS != 0]
    rows, columns = sizes.rows, sizes.columns
    return [True] * (rows < WGMMA_ROWS or (rows * columns <= _MOST_SWAPPED_OUTPUTS and rows % 128 != 0)) + [False]


def cluster_pin(shape: Shape, is_swapped: bool) -> int | list[int]:
    """A count is that of the blocks along wgmma's rows."""
    return shape.cluster_rows if shape.cluster_columns == 1 else _sides(shape, is_swapped)


def _sides(shape: Shape, is_swapped: bool) -> list[int]:
    return [shape.cluster_rows, shape.cluster_columns][:: -1 if is_swapped else 1]


def unsplit(request: Request, sizes: Extents, k: int, is_swapped: bool, is_forced: bool = False) -> Iterator[Shape]:
    """Those that obey the pins and are worth trying, before any cluster shares K.

    Where the way round `is_forced`, a pin need not tell it, and so swapped operands may have any width.
    """
    if not (tile := request.pinned("tile")):
        shapes = list(_worth_trying(request, sizes, k, is_swapped and not (is_forced and sizes.columns >= WGMMA_ROWS)))
    else:
        rows, columns = tile[1::-1] if is_swapped else tile[:2]
        forms = product((4, 8), _SHARERS if tile[2] == k else ())
        shapes = [Shape(rows, columns, k, warps, cluster_rows=m, cluster_columns=n) for warps, (m, n) in forms]
    for shape in shapes:
        is_allowed = shape.columns % _WIDTH_STEP == 0 or (is_swapped and shape.columns == LEAST_COLUMNS)
        obeys = request.pinned("cluster") in (None, cluster_pin(shape, is_swapped), _sides(shape, is_swapped))
        if is_allowed and obeys and request.pinned("warps", shape.warps) == shape.warps:
            yield shape


def _worth_trying(request: Request, sizes: Extents, k: int, is_swapped: bool) -> Iterator[Shape]:
    is_cluster_pinned = request.pinned("cluster", 1) != 1
    for (rows, warps), (down, across) in product(_ROWS_AND_WARPS, _SHARERS):
        is_pinned = request.pinned("warps") == warps or (is_cluster_pinned and down * across > 1)
        if is_pinned or rows * down < max(2 * sizes.rows, WGMMA_ROWS + 1):
            shape = Shape(rows, 0, k, warps, cluster_rows=down, cluster_columns=across)
            for columns in _widths(shape, sizes, request.target.sms, is_swapped):
                if across == 1 or is_cluster_pinned or columns < sizes.columns:
                    yield shape._replace(columns=columns)


def _widths(shape: Shape, sizes: Extents, sms: int, is_swapped: bool) -> Iterator[int]:
    """The round ones, and any other that is the narrowest for its count of tiles and, past one wave, of waves."""
    # Narrow tiles serve only where wide ones would leave SMs idle.
    least = min(sizes.outputs / shape.rows / sms / 4, sizes.columns / 2, 48)
    tiles = waves = 0
    for width in [LEAST_COLUMNS] * is_swapped + list(range(_WIDTH_STEP, MOST_WGMMA_COLUMNS + 1, _WIDTH_STEP)):
        if is_swapped and width % WGMMA_ROWS == 0:
            continue
        before, tiles = (tiles, waves), shape._replace(columns=width).tiles(sizes) * shape.sharers
        waves = -(-tiles // sms)
        is_round = not is_swapped and width % 32 == 0 and width < sizes.columns + 32
        is_narrowest = tiles != before[0] and (waves != before[1] or waves == 1)
        if width >= least and (is_round or (is_narrowest and (is_swapped or waves <= _FEW_WAVES))):
            yield width


def cluster_splits(request: Request, sizes: Extents, shape: Shape) -> list[int]:
    """How many blocks of a cluster it is worth having share K: up to the most that run in one wave, or else in two."""
    if pinned := request.pinned("split_k"):
        return [pinned] * (pinned > 1)
    tiles, resident = shape.tiles(sizes), request.target.resident_clusters
    idles = shape.warps == PING_PONG_WARPS and shape.rows > WGMMA_ROWS  # A consumer that could have half of the tile.
    if tiles >= resident(shape.sharers) or idles:
        return []
    counts = range(2, min(MOST_CLUSTER_BLOCKS // shape.sharers, -(-sizes.k // shape.k) // _LEAST_ITERATIONS) + 1)
    fit = [[count for count in counts if tiles <= waves * resident(count * shape.sharers)] for waves in (1, 2)]
    return sorted({fit[0][-1], max(fit[0][-1] // 2, 2)}) if fit[0] else [count for count in fit[1][-1:] if count > 2]
