"""Seeded random layout transforms, each as a kernel and the NumPy or einops call that it must equal."""

import random
from functools import partial
from math import prod
from typing import Any, NamedTuple

import einops
import numpy as np

from random_pipelines import MODES

EXTENTS = [1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 13, 16, 24, 31, 32, 49, 64, 67, 128, 131, 200, 333, 1001]


class Transform(NamedTuple):
    kernel: dict
    shape: list  # Of the input, at which to run.
    dtype: str
    oracle: Any


def _extents(generator, rank):
    most = generator.choice([500, 20_000, 60_000])
    while prod(shape := generator.choices(EXTENTS[: 3 + 120 // rank**2 + 20 // rank], k=rank)) > most:
        most *= 1.02
    return shape


def _declared(generator, dtype, shape, **more):
    """A tensor that is dense, or has padded or reordered strides, or a pointer that is barely aligned."""
    declared, choice = {"type": f"{dtype}[{', '.join(map(str, shape))}]", **more}, generator.random()
    if choice < 0.25:
        order = generator.sample(range(len(shape)), len(shape)) if choice < 0.05 else range(len(shape))
        strides, stride = {}, generator.choice(["1", "1", "1", "2"])
        for axis in reversed(order):
            strides[axis], stride = stride, f"{stride} * ({shape[axis]} + {generator.choice([0, 0, 1, 3, 16])})"
        declared["strides"] = [strides[axis] for axis in range(len(shape))]
    if 0.15 < choice < 0.35:
        declared["align"] = generator.choice([8, 16])
    return declared


def _schedule(generator):
    tile = [generator.choice([2, 3, 5, 8, 16, 17, 32, 48, 64, 100]) for _ in range(2)]
    pins = {"tile": tile, "threads": generator.choice([32, 64, 512]), "unroll": False}
    schedule = {key: value for key, value in pins.items() if generator.random() < 0.35}
    return schedule | ({"stages": generator.choice([2, 3])} if generator.random() < 0.15 else {})


def _start(seed):
    generator = random.Random(seed)
    return generator, generator.choice(["u8", "u8", "u16", "u16", "u32", "u64"])


def permutation(seed):
    generator, dtype = _start(seed)
    shape = _extents(generator, generator.choice([2, 2, 3, 3, 4, 5, 7]))
    perm = generator.sample(range(len(shape)), len(shape))
    names = [f"N{axis}" if generator.random() < 0.3 else extent for axis, extent in enumerate(shape)]
    kernel = {
        "sizes": {name: {"typical": n} for name, n in zip(names, shape, strict=True) if name != n},
        "inputs": {"x": _declared(generator, dtype, names)},
        "outputs": {"y": _declared(generator, dtype, [names[axis] for axis in perm])},
        "perm": perm,
        "kind": "transpose",
    }
    shape = [n + generator.choice([0, 1, 5]) * (name != n) for name, n in zip(names, shape, strict=True)]
    return _scheduled(generator, Transform(kernel, shape, dtype, partial(np.transpose, axes=perm)))


def _grouped(generator, names):
    groups = []
    for name in names:
        groups += [[*groups.pop(), name]] if groups and generator.random() < 0.4 else [[name]]
    return groups


def pattern(seed):
    generator, dtype = _start(seed)
    lengths = dict(zip("abcdef", _extents(generator, generator.randint(2, 6)), strict=False))
    source = _grouped(generator, lengths)
    given = {name: lengths[name] for group in source for name in generator.sample(group, len(group) - 1)}
    given |= {"r": 3} if generator.random() < 0.15 else {}
    names = list(lengths | given)
    sides = source, _grouped(generator, generator.sample(names, len(names)))
    text = " -> ".join(" ".join(f"({' '.join(group)})" for group in side) for side in sides)
    shape = [prod(lengths[name] for name in group) for group in source]
    free = {group[0].upper(): n for group, n in zip(source, shape, strict=True) if len(group) == 1 and n % 2}
    declared = [group[0].upper() if group[0].upper() in free else n for group, n in zip(source, shape, strict=True)]
    kernel = {
        "sizes": given | {name: {"typical": n} for name, n in free.items()},
        "inputs": {"x": _declared(generator, dtype, declared)},
        "layout": text,
    }
    transform = Transform(kernel, shape, dtype, partial(einops.repeat, pattern=text, **given))
    return (
        transform if "r" in given else _scheduled(generator, transform._replace(kernel=kernel | {"kind": "transpose"}))
    )


def crop(seed):
    """Slices, flips and steps, which may leave the input."""
    generator, dtype = _start(seed)
    shape = [max(n, 2) for n in _extents(generator, generator.randint(1, 3))]
    outside = generator.choice([None, 0, 7, *MODES])
    picks, subscripts = [], []
    for index, extent in zip("ijk", shape, strict=False):
        margins = [generator.choice([0, 0, -1] + [1, 2, 19] * (outside is not None)) for _ in range(2)]
        step = generator.choice([1, 1, 1, -1, -1, 2, -3])
        picks.append((range(-margins[0], extent + margins[1]) or range(extent))[::step])
        is_one_element = len(picks[-1]) < 2 or (outside == "wrap" and step % extent == 0)
        picks[-1] = range(extent) if is_one_element else picks[-1]
        subscripts.append(f"{picks[-1].step} * {index} + {picks[-1].start}")
    perm = generator.sample(range(len(shape)), len(shape))

    def oracle(x):
        mode = {"mode": MODES[outside]} if outside in MODES else {"constant_values": outside or 0}
        return np.pad(x, 19, **mode)[np.ix_(*(np.array(pick) + 19 for pick in picks))].transpose(perm)

    free = {axis: f"N{axis}" for axis in perm if generator.random() < 0.4}
    lengths = [f"N{axis} + {len(picks[axis]) - shape[axis]}" if axis in free else len(picks[axis]) for axis in perm]
    declared = [free.get(axis, extent) for axis, extent in enumerate(shape)]
    kernel = {
        "sizes": {name: {"typical": shape[axis]} for axis, name in free.items()},
        "inputs": {"x": _declared(generator, dtype, declared, **({} if outside is None else {"outside": outside}))},
        "outputs": {"y": _declared(generator, dtype, lengths)},
        "compute": f"y[{', '.join('ijk'[axis] for axis in perm)}] = x[{', '.join(subscripts)}]",
        "kind": "transpose",
    }
    return _scheduled(generator, Transform(kernel, shape, dtype, oracle))


def _scheduled(generator, transform):
    return transform._replace(kernel=transform.kernel | {"schedule": _schedule(generator)})
