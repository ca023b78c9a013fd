"""Seeded random gathers, each with its own evaluation in plain NumPy, on indices that reach their dtypes' limits."""

import random

import numpy as np

from random_pipelines import MODES, REDUCTIONS, SIGNED, Builder, Example, spread

INDICES = {"i8": "i1", "u8": "u1", "i16": "i2", "i32": "i4", "u32": "u4", "i64": "i8"}
# `i` is an index and `S` a launch-time size. Each means the same to NumPy, on int64.
SUBSCRIPTS = [
    "{p}", "{p}", "{p}", "{p} + 1", "{p} - {q}", "{p} * 3 + {i}", "{p} // 4", "{p} % 7 - 2", "{p} // {q}", "{p} % {q}",
    "abs({p})", "min({p}, {i})", "clamp({p}, -2, 9)", "where({p} > {q}, {p}, {i})", "{p} * S + {i} // S", "{p} >> 1",
    "{i} * S - 3", "{i} % S + {i} * {i}", "max({i} - 2, 1) - min({i}, 5)",
]  # fmt: skip
NUMPY = {"abs": np.abs, "min": np.minimum, "max": np.maximum, "clamp": np.clip, "where": np.where}


def taken(array, subscripts, outside):
    """The elements at subscripts that broadcast together. A mode's period is read off what `np.pad` gives."""
    places, is_inside = [], True
    for at, extent in zip(np.broadcast_arrays(*subscripts), array.shape, strict=True):
        is_inside = is_inside & (at >= 0) & (at < extent)
        period = {"wrap": extent, "reflect": max(2 * extent - 2, 1), "symmetric": 2 * extent}.get(outside)
        places.append(
            np.pad(np.arange(extent), (0, extent), MODES[outside])[at % period] if period else at.clip(0, extent - 1)
        )
    return array[tuple(places)] if outside in MODES else np.where(is_inside, array[tuple(places)], outside)


def hostile(generator, dtype, shape, extent):
    """Mostly near the axis; and then its dtype's limits, and what would be inside if it were cut to 32 bits."""
    limits = np.iinfo(dtype)
    far = [
        each for each in (limits.min, limits.max, 2**31, 2**32 + 1, 2**52, -(2**62)) if limits.min <= each <= limits.max
    ]
    near = generator.integers(-2, extent + 2, shape).clip(limits.min, limits.max)
    return np.where(generator.random(shape) < 0.15, generator.choice(np.array(far), shape), near).astype(dtype)


def gather(seed):
    """A table with one or two subscripts of data and some bare ones; stored in any order, or reduced."""
    choose = random.Random(~seed)
    indices = list("abc"[: choose.choice([1, 2, 2, 3])])
    b = Builder(seed, indices, choose.choice([3000, 20000]))
    b.kernel["sizes"]["S"] = {"typical": 3}
    bare = choose.choice([indices[1:], indices[-1:], indices[-1:], b.some(indices)])
    steady = [index for index in indices if index not in bare[-1:]] if choose.random() < 0.7 else indices
    owns = {"p": steady, "q": b.some(steady)}
    dtypes = {name: choose.choice([*INDICES]) for name in owns}
    texts = {name: b.indexed("inputs", name, dtypes[name], own) for name, own in owns.items()}
    lengths = [choose.choice([1, 2, 10, 77]) for _ in range(choose.choice([1, 1, 2]))]
    forms, index = [choose.choice(SUBSCRIPTS) for _ in lengths], choose.choice(steady or indices)
    outside = choose.choice([0, 0, 2, *MODES])
    b.tensor("inputs", "x", choose.choice(SIGNED), [*lengths, *(b.spelt[each] for each in bare)], outside=outside)

    subscripts, lines = [form.format(i=index, **texts) for form in forms], []
    b.kernel["ranges"] = dict(b.spelt)
    if choose.random() < 0.3:
        lines, subscripts[0] = [f"k[{', '.join(indices)}] = {subscripts[0]}"], f"k[{', '.join(indices)}]"
    value = f"x[{', '.join(subscripts + bare)}] + {b.indexed('inputs', 'w', choose.choice(SIGNED), indices)}"
    terms, function = b.some(indices) if choose.random() < 0.5 else [], choose.choice([*REDUCTIONS])
    kept = [each for each in indices if each not in terms]
    kept = choose.sample(kept, len(kept)) if choose.random() < 0.3 else kept
    output = b.indexed("outputs", "y", choose.choice(["f32", "f64", "i32"]), kept)
    lines.append(f"{output} = {f'{function}({value})' if terms else value}")
    b.pin()

    def evaluate(extents):
        given = {
            name: hostile(b.numbers, INDICES[dtypes[name]], [extents[i] for i in own], 10) for name, own in owns.items()
        }
        given |= {"x": b.values(lengths + [extents[i] for i in bare]), "w": b.values([extents[i] for i in indices])}
        names = {name: spread(given[name].astype(np.int64), own, indices) for name, own in owns.items()}
        names |= {each: spread(np.arange(extents[each]), [each], indices) for each in indices}
        with np.errstate(all="ignore"):
            at = [eval(form.format(i=index, p="p", q="q"), NUMPY | names | {"S": 3}) for form in forms]
        ys = taken(given["x"], [*at, *map(names.get, bare)], outside) + given["w"]
        ys = REDUCTIONS[function](ys, tuple(map(indices.index, terms))) if terms else ys
        return given, {"y": spread(np.asarray(ys), [each for each in indices if each not in terms], kept)}

    launches = [(sizes | {"S": 3}, *rest) for sizes, *rest in b.launches(evaluate)]
    return Example(b.kernel | {"compute": "\n".join(lines)}, launches)
