"""Seeded random maps, reductions, stencils, gathers, scatters and joins of about 16 to 128 MiB."""

from random import Random
from typing import Any

import yaml

Kernel = dict[str, Any]

_BYTES = {"f16": 2, "bf16": 2, "f32": 4, "u8": 1, "f64": 8}
_FLOATS = ["f16", "bf16", "bf16", "f32", "f32"]
_MAPS = [
    "{x} + {y}", "silu({x}) * {y}", "gelu({x} + {b})", "relu({x} * {b} + {y})", "clamp({x} / {b}, -3, 3)",
    "where({x} > 0, {y}, {x} * {b})", "tanh({x}) - {b}",
]  # fmt: skip
_TOTALS = ["sum({x})", "mean({x})", "max(abs({x}))", "sqrt(sum({x} ** 2))", "sum({x} * {y})", "min({x})"]
_GATHERS = ["{row}", "{row} * 8 + b[n]", "{row} + y[m, n]", "{row} * rsqrt(mean(x[ids[m], j] ** 2) + 1e-6) * b[n]"]
_ROWS = [
    "out[m, n] = x[m, n] * rsqrt(mean(x[m, j] ** 2) + 1e-6) * b[n]",
    "c[m, n] = x[m, n] - mean(x[m, j])\nout[m, n] = c[m, n] * rsqrt(mean(c[m, j] ** 2) + 1e-5) * b[n]",
    "e[m, n] = exp(x[m, n] - max(x[m, j]))\nout[m, n] = e[m, n] / sum(e[m, j])",
    "out[m, n] = x[m, n] * (y[m, n] - sum(x[m, j] * y[m, j]))",
    "out[m, n] = x[m, n] / max(abs(x[m, j]))",
    "out[m, n] = softmax(where(b[n] > 0, x[m, n], -inf), n)",
    "out[m, n] = cumsum(x[m, n] * b[n], n)",
    "out[m, n] = cumsum(x[m, n], m) - y[m, n]",
    "best[m, c] = argtopk(x[m, j], c)\nout[m, n] = where(x[m, n] < x[m, best[m, 19]], -inf, x[m, n])",
]
_CONDITIONS = ["n < length[m]", "n <= length[m]", "N - length[m] <= n"]
_MASKED = [
    ("mn", "out[m, n] = softmax(where({live}, x[m, n], -inf), n)"),
    ("m", "out[m] = max(where({live}, x[m, n], -inf))"),
    ("md", "out[m, d] = sum(where({live}, x[m, n, d], 0)) / max(length[m], 1)"),
]
_SEGMENTS = [("k", "w[k] * table[ids[k]]"), ("kd", "x[k, d]"), ("kd", "w[k] * table[ids[k], d]")]


def spec_text(count: int, seed: int) -> str:
    generator, kernels = Random(seed), {}
    for number in range(count):
        make = generator.choice([_map, _total, _rows, _stencil, _gather, _scatter, _parts, _masked, _segments])
        kernels[f"{make.__name__[1:]}_{number}"] = make(generator)
    return yaml.safe_dump({"kernels": kernels}, sort_keys=False)


def _extents(generator: Random, indices: str, dtype: str, shortest_row: int) -> dict[str, int]:
    """The last is the contiguous one, and one in five of those is odd."""
    left = 2 ** generator.uniform(24, 27) / _BYTES[dtype]
    row = left if len(indices) == 1 else 2 ** generator.uniform(shortest_row.bit_length() - 1, 18 - 2 * len(indices))
    extents = {indices[-1]: 16 * max(round(row / 16), 1) + generator.choice([0, 0, 0, 0, 1])}
    for number, index in enumerate(indices[:-1]):
        left /= [*extents.values()][-1]
        extents[index] = max(round(left ** (1 / (len(indices) - 1 - number))), 2)
    return {index: extents[index] for index in indices}


def _kernel(generator: Random, extents: dict[str, int], dtype: str, tensors: dict[str, str], compute: str) -> Kernel:
    """`tensors` gives the indices of each that `compute` may use. In half, the first extent is given at launch."""
    sizes: dict[str, Any] = {index.upper(): extent for index, extent in extents.items()}
    if generator.random() < 0.5:
        first = next(iter(sizes))
        sizes[first] = {"typical": sizes[first]}
    types = {name: f"{dtype}[{', '.join(indices.upper())}]" for name, indices in tensors.items()}
    inputs = {name: each for name, each in types.items() if name != "out" and f"{name}[" in compute}
    ranks = {"ranges": {"c": 20}} if "argtopk" in compute else {}
    return {"sizes": sizes, "inputs": inputs, "outputs": {"out": types["out"]}, "compute": compute, **ranks}


def _at(name: str, indices: str) -> str:
    return f"{name}[{', '.join(indices)}]" if indices else name


def _map(generator: Random) -> Kernel:
    indices, dtype = generator.choice(["i", "ij", "ij", "ijk", "ijkl"]), generator.choice(_FLOATS)
    tensors = {"x": indices, "y": indices, "b": generator.choice(indices), "out": indices}
    value = generator.choice(_MAPS).format_map({name: _at(name, own) for name, own in tensors.items()})
    extents = _extents(generator, indices, dtype, 16)
    return _kernel(generator, extents, dtype, tensors, f"{_at('out', indices)} = {value}")


def _total(generator: Random) -> Kernel:
    indices, kept = generator.choice([("i", ""), ("ij", "i"), ("ij", "j"), ("ijk", "j"), ("ijk", "ik"), ("ijk", "ij")])
    dtype, tensors = generator.choice(_FLOATS), {"x": indices, "y": indices, "out": kept}
    value = generator.choice(_TOTALS).format(x=_at("x", indices), y=_at("y", indices))
    kernel = _kernel(
        generator, _extents(generator, indices, dtype, 32), dtype, tensors, f"{_at('out', kept)} = {value}"
    )
    return kernel | {"outputs": {"out": f"f32[{', '.join(kept.upper())}]"}}


def _rows(generator: Random) -> Kernel:
    dtype, tensors = generator.choice(_FLOATS), {"x": "mn", "y": "mn", "b": "n", "out": "mn"}
    return _kernel(generator, _extents(generator, "mn", dtype, 64), dtype, tensors, generator.choice(_ROWS))


def _gather(generator: Random) -> Kernel:
    """Rows of a table that is four times as large as the output."""
    dtype, tensors = generator.choice(_FLOATS), {"y": "mn", "b": "n", "out": "mn"}
    extents, value = _extents(generator, "mn", dtype, 512), generator.choice(_GATHERS).format(row="x[ids[m], n]")
    kernel = _kernel(generator, extents, dtype, tensors, f"out[m, n] = {value}")
    table = {"type": f"{dtype}[{4 * extents['m']}, N]", "outside": generator.choice([0, "clamp"])}
    return kernel | {"inputs": {"ids": f"{generator.choice(['i32', 'i64'])}[M]", "x": table, **kernel["inputs"]}}


def _scatter(generator: Random) -> Kernel:
    """Rows into a table that is four times as large."""
    dtype, tensors = generator.choice(_FLOATS), {"x": "mn", "y": "mn", "b": "n", "out": "mn"}
    extents, compute = _extents(generator, "mn", dtype, 512), generator.choice(["out[m, n] = x[m, n]", *_ROWS])
    kernel = _kernel(generator, extents, dtype, tensors, compute.replace("out[m, n]", "out[slots[m], n]"))
    kernel["inputs"]["slots"] = f"{generator.choice(['i32', 'i64'])}[M]"
    return kernel | {"outputs": {"out": f"{dtype}[{4 * extents['m']}, N]"}}


def _parts(generator: Random) -> Kernel:
    """Two matrices side by side, or as the fields of one."""
    dtype, tensors = generator.choice(_FLOATS), {"x": "mn", "y": "mn", "out": "mn"}
    extents, more = _extents(generator, "mn", dtype, 64), 8 * generator.randint(1, 64)
    if generator.random() < 0.5:
        compute = "out[m, n, 0] = x[m, n]\nout[m, n, 1] = y[m, n]\nout[m, n, 2] = x[m, n] * y[m, n]"
        return _kernel(generator, extents, dtype, tensors, compute) | {"outputs": {"out": f"{dtype}[M, N, 3]"}}
    kernel = _kernel(generator, extents, dtype, tensors, "out[m, 0 + n] = x[m, n]\nout[m, N + j] = relu(y[m, j])")
    kernel["inputs"]["y"] = f"{dtype}[M, {more}]"
    return kernel | {"outputs": {"out": f"{dtype}[M, N + {more}]"}}


def _masked(generator: Random) -> Kernel:
    """Padded rows, each with a length."""
    dtype, (kept, compute) = generator.choice(_FLOATS), generator.choice(_MASKED)
    indices = "mnd" if "d" in kept else "mn"
    extents, condition = _extents(generator, indices, dtype, 64), generator.choice(_CONDITIONS)
    kernel = _kernel(generator, extents, dtype, {"x": indices, "out": kept}, compute.format(live=condition))
    return kernel | {"inputs": kernel["inputs"] | {"length": f"{generator.choice(['i32', 'i64'])}[M]"}}


def _segments(generator: Random) -> Kernel:
    """Rows of 4 to 256 terms on one axis, which are scalars or are rows themselves."""
    dtype, (indices, term) = generator.choice(_FLOATS), generator.choice(_SEGMENTS)
    extents = _extents(generator, indices, dtype, 64)
    count, row = extents["k"], ", D" * ("d" in indices)
    sizes = {"M": {"typical": max(count // generator.choice([4, 27, 60, 256]), 1)}, "K": {"typical": count}}
    table = {"type": f"{dtype}[{4 * count}{row}]", "outside": 0}
    inputs = {"first": "i32[M + 1]", "ids": "i32[K]", "w": f"{dtype}[K]", "x": f"{dtype}[K{row}]", "table": table}
    reduction, dead = generator.choice([("sum", "0"), ("sum", "0"), ("max", "-inf")])
    compute = f"out[m{row.lower()}] = {reduction}(where(first[m] <= k < first[m + 1], {term}, {dead}))"
    return {
        "sizes": sizes | ({"D": extents["d"]} if row else {}),
        "inputs": {name: each for name, each in inputs.items() if f"{name}[" in compute},
        "outputs": {"out": f"f32[M{row}]"},
        "ranges": {"m": "M"},
        "compute": compute,
    }


def _stencil(generator: Random) -> Kernel:
    """A star, or a window's mean or maximum."""
    indices, dtype = generator.choice(["i", "ij", "ij", "ijk"]), generator.choice(["f16", "f32", "f32", "f64", "u8"])
    moving = generator.choice([indices, indices, indices[:-1] or indices])
    reach, ranges = generator.randint(1, 4 - len(moving)), {}

    def tap(offsets: dict[str, str]) -> str:
        return f"x[{', '.join(index + offsets.get(index, '') for index in indices)}]"

    if dtype != "u8" and generator.random() < 0.5:
        arms = (tap({i: f" {sign} {step}"}) for i in moving for sign in "+-" for step in range(1, reach + 1))
        value = f"0.5 * {tap({})} + 0.1 * ({' + '.join(arms)})"
    else:
        ranges = {f"r{index}": 2 * reach + 1 for index in moving}
        value = f"{generator.choice(['mean', 'max'])}({tap({index: f' + r{index} - {reach}' for index in moving})})"
    extents, tensors = _extents(generator, indices, dtype, 128), {"x": indices, "out": indices}
    kernel = _kernel(generator, extents, dtype, tensors, f"{_at('out', indices)} = {value}")
    kernel["inputs"]["x"] = {
        "type": kernel["inputs"]["x"],
        "outside": generator.choice([0, "clamp", "wrap", "reflect"]),
    }
    return kernel | {"ranges": ranges}
