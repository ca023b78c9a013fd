"""Seeded random reductions, scans, rankings and stencils, each with its own evaluation in plain NumPy.

Inputs are small integers and outputs are wide, so every result is exact.
"""

import random
from typing import NamedTuple

import numpy as np
import yaml

EXTENTS = [1, 2, 3, 4, 5, 7, 8, 12, 16, 24, 31, 32, 33, 40, 64, 65, 100, 128, 136, 250, 256, 1000, 1031, 2048, 9000]
SIGNED = ["f16", "bf16", "f32", "f16", "bf16", "f32", "f64", "e4m3", "i8", "i16", "i32", "i64"]
TERMS = {
    "{a}": lambda a, b: a,
    "abs({a}) + 1": lambda a, b: abs(a) + 1,
    "{a} * {b}": lambda a, b: a * b,
    "{a} * {a}": lambda a, b: a * a,
    "{a} - {b} - 9": lambda a, b: a - b - 9,
    "where({a} > 0, {b}, 2)": lambda a, b: np.where(a > 0, b, 2),
}
MODES = {"clamp": "edge", "wrap": "wrap", "reflect": "reflect", "symmetric": "symmetric"}  # As `np.pad` has them.
REDUCTIONS = {"sum": np.sum, "max": np.max, "min": np.min}


class Example(NamedTuple):
    kernel: dict
    launches: list  # Of sizes, inputs and the outputs that they must give.


def spec_text(examples):
    return yaml.safe_dump({"kernels": {name: each.kernel for name, each in examples.items()}}, sort_keys=False)


class Builder:
    def __init__(self, seed, indices, budget):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.kernel = {"sizes": {}, "inputs": {}, "outputs": {}, "ranges": {}}
        self.extents, self.spelt = {}, {}
        for index in self.random.sample(indices, len(indices)):
            extent = self.random.choice([each for each in EXTENTS if each <= budget][-self.random.choice([6, 99]) :])
            budget = max(budget // extent, 3)
            self.extents[index] = self.spelt[index] = extent
            if self.random.random() < 0.35:
                self.spelt[index] = index.upper()
                self.kernel["sizes"][index.upper()] = {"typical": extent * self.random.choice([1, 1, 1, 64])}

    def tensor(self, section, name, dtype, shape, **more):
        declared = {"type": f"{dtype}[{', '.join(map(str, shape))}]", **more}
        if shape and self.random.random() < 0.15:
            padded = [f"({extent} + {self.random.choice([0, 1, 8])})" for extent in shape]
            declared["strides"] = [" * ".join([*padded[axis + 1 :], "1"]) for axis in range(len(shape))]
        elif self.random.random() < 0.1:
            declared["align"] = 8
        self.kernel[section][name] = declared

    def indexed(self, section, name, dtype, indices):
        self.tensor(section, name, dtype, [self.spelt[index] for index in indices])
        return f"{name}[{', '.join(indices)}]" if indices else name

    def some(self, indices):
        return [index for index in indices if self.random.random() < 0.6]

    def pin(self):
        pins = {"stages": [1, 2, 3, 5], "threads": [32, 64, 256], "unroll": [True, False]}
        chosen = {key: self.random.choice(values) for key, values in pins.items() if self.random.random() < 0.2}
        self.kernel["schedule"] = chosen

    def launches(self, evaluate):
        """At the extents chosen, and at others for those given at launch."""
        given = [index for index, spelt in self.spelt.items() if isinstance(spelt, str)]
        for other in range(3 if given else 1):
            extents = dict(self.extents)
            for index in given if other else ():
                extents[index] = self.random.choice([1, extents[index] + 1, extents[index] + 8, 2 * extents[index]])
            yield {index.upper(): extents[index] for index in given}, *evaluate(extents)

    def values(self, shape):
        return self.numbers.integers(-3, 4, shape).astype(np.float64)


def spread(array, own, indices):
    """An array over its `own` indices, with an axis for each of `indices`."""
    ordered = array.transpose([own.index(index) for index in indices if index in own])
    return ordered[tuple(slice(None) if index in own else None for index in indices)]


def reduction(seed):
    """One reduction, then perhaps a second that needs it, then perhaps an output for each term."""
    choose = random.Random(~seed)
    indices = list("abc"[: choose.choice([1, 2, 2, 2, 3, 3])])
    b = Builder(seed, indices, choose.choice([3000, 20000, 150000]))
    terms = choose.sample(indices, choose.randint(1, max(len(indices) - choose.choice([0, 1, 1]), 1)))
    kept, some = [index for index in indices if index not in terms], choose.sample(indices, len(indices))
    some = indices if choose.random() < 0.3 else b.some(some if choose.random() < 0.2 else indices)
    x = b.indexed("inputs", "x", choose.choice(SIGNED), indices)
    w = b.indexed("inputs", "w", choose.choice(SIGNED), some)
    form, first, second = choose.choice([*TERMS]), choose.choice([*REDUCTIONS]), choose.choice(["max", "min", "sum"])
    has_second, has_each = choose.random() < 0.4, choose.random() < 0.5
    shape = choose.sample(kept, len(kept)) if choose.random() < 0.2 else kept
    t, u = (f"{name}[{', '.join(kept)}]" if kept else name for name in "tu")
    lines = [f"{t} = {first}({form.format(a=x, b=w)})"]
    lines += [f"{u} = {second}({x} * ({t} % 3 + 1)) - {t}" if has_second else f"{u} = {t}"]
    if not has_each or choose.random() < 0.5:
        lines += [f"{b.indexed('outputs', 'y', choose.choice(['f32', 'f64', 'i32']), shape)} = {u}"]
    is_in_place = has_each and choose.random() < 0.3
    if is_in_place:
        b.kernel["outputs"]["x"] = b.kernel["inputs"]["x"]
    if has_each:
        lines += [f"{x if is_in_place else b.indexed('outputs', 'z', 'f32', indices)} = {x} * {w} + {u} % 5"]
    b.pin()

    def evaluate(extents):
        given = {"x": b.values([extents[i] for i in indices]), "w": b.values([extents[i] for i in some])}
        xs, ws = given["x"], spread(given["w"], some, indices)
        axes = tuple(map(indices.index, terms))
        ts = us = REDUCTIONS[first](TERMS[form](xs, ws), axes, keepdims=True)
        if has_second:
            us = REDUCTIONS[second](xs * (ts % 3 + 1), axes, keepdims=True) - ts
        found = {"y": spread(us.squeeze(axes), kept, shape), "z": xs * ws + us % 5, "x": xs * ws + us % 5}
        return given, {name: found[name] for name in b.kernel["outputs"]}

    return Example(b.kernel | {"compute": "\n".join(lines)}, list(b.launches(evaluate)))


def stencil(seed):
    """Scattered taps, or a window with strides; in 1 to 4 dimensions, of which up to 3 have a halo."""
    choose = random.Random(~seed)
    indices = list("abcd"[: choose.choice([1, 2, 2, 3, 3, 4])])
    b = Builder(seed, indices, choose.choice([2000, 12000, 40000]))
    moving = choose.sample(indices, choose.randint(1, min(len(indices), 3)))
    outside = choose.choice([0, 0, 2, *MODES, None])
    is_window = choose.random() < 0.5
    steps = {i: choose.choice([1, 1, 2, 3]) if is_window and i in moving else 1 for i in indices}
    widths = {i: choose.randint(2, 7 - len(moving) * 4 // 3) if i in moving else 1 for i in indices}
    lows = {i: 0 if outside is None or i not in moving else choose.randint(0, widths[i]) for i in indices}
    extra = {i: widths[i] - 1 if outside is None else 0 for i in indices}
    shape = [f"{steps[i]} * {b.spelt[i]} + {extra[i]}" for i in indices]
    b.tensor("inputs", "x", choose.choice(SIGNED), shape, **({} if outside is None else {"outside": outside}))
    every = [dict(zip(indices, at, strict=True)) for at in np.ndindex(*widths.values())]
    taps = every if is_window else choose.sample(every, min(len(every), choose.randint(2, 7)))
    function, is_weighted = choose.choice([*REDUCTIONS]) if is_window else "sum", choose.random() < 0.5

    def tap(offsets):
        return f"x[{', '.join(f'{steps[i]} * {i} + {offsets[i]} - {lows[i]}' for i in indices)}]"

    if is_window:
        b.kernel["ranges"] = {f"r{i}": widths[i] for i in moving}
        weight = f" * h[{', '.join(f'r{i}' for i in moving)}]" * is_weighted
        b.tensor("inputs", "h", choose.choice(SIGNED), [widths[i] for i in moving])
        value = f"{function}({tap({i: f'r{i}' if i in moving else 0 for i in indices})}{weight})"
    else:
        value = " + ".join(f"{number + 1} * {tap(offsets)}" for number, offsets in enumerate(taps))
    some = b.some(indices)
    value += f" - {b.indexed('inputs', 'w', choose.choice(SIGNED), some)} + {indices[0]} % 2"
    b.pin()

    def evaluate(extents):
        xs = b.values([steps[i] * extents[i] + extra[i] for i in indices])
        given = {"x": xs, "w": b.values([extents[i] for i in some])}
        mode = {"mode": MODES[outside]} if outside in MODES else {"constant_values": outside or 0}
        padded = np.pad(xs, [(lows[i], widths[i]) for i in indices], **mode)
        if is_window:
            given["h"] = b.values([widths[i] for i in moving])
        terms = []
        for number, offsets in enumerate(taps):
            term = padded[tuple(slice(offsets[i], offsets[i] + steps[i] * extents[i], steps[i]) for i in indices)]
            weight = given["h"][tuple(offsets[i] for i in moving)] if is_window and is_weighted else 1
            terms.append(term * (weight if is_window else number + 1))
        parity = spread(np.arange(extents[indices[0]]) % 2, indices[:1], indices)
        return given, {"y": REDUCTIONS[function](terms, 0) - spread(given["w"], some, indices) + parity}

    output = b.indexed("outputs", "y", choose.choice(["f16", "f32", "f32", "f64", "i16", "i32"]), indices)
    return Example(b.kernel | {"compute": f"{output} = {value}"}, list(b.launches(evaluate)))


def chain(seed):
    """Two or three stencils in a row, in 1 to 4 dimensions, through temporaries that each have their own `outside`."""
    choose = random.Random(~seed)
    indices = list("abcd"[: choose.choice([1, 2, 2, 2, 3, 3, 4])])
    b = Builder(seed, indices, choose.choice([2000, 12000]))
    for index in indices[-2:]:  # Only where memory is the limit is a chain faster.
        b.spelt[index], b.kernel["sizes"][index.upper()] = index.upper(), {"typical": choose.choice([2048, 3001])}
    shape, moving, b.kernel["temporaries"] = [b.spelt[index] for index in indices], indices[-3:], {}
    names = ["x", *"tu"[: choose.choice([1, 1, 2])], "y"]
    edges = [choose.choice([0, 2, "clamp", "reflect", "symmetric"]) for _ in names[1:]]
    edges = ["wrap"] * len(edges) if choose.random() < 0.15 else edges
    b.tensor("inputs", "x", choose.choice(SIGNED), shape, outside=edges[0])
    b.tensor("inputs", "h", choose.choice(SIGNED), [3])
    for name, outside in zip(names[1:-1], edges[1:], strict=True):
        dtype = choose.choice(["f16", "f32", "f32", "i16", "i32", "f64"])
        b.kernel["temporaries"][name] = {"type": f"{dtype}[{', '.join(map(str, shape))}]", "outside": outside}
    b.kernel["ranges"] = dict(b.spelt)
    stencils = [
        [tuple(choose.randint(-2, 3) * (index in moving) for index in indices) for _ in range(3)] for _ in edges
    ]
    some, lines = b.some(indices), []
    for source, name, taps in zip(names, names[1:], stencils, strict=False):
        places = (", ".join(f"{index} + {n}" for index, n in zip(indices, tap, strict=True)) for tap in taps)
        terms = (f"{source}[{place}] * h[{number}]" for number, place in enumerate(places))
        lines.append(f"{name}[{', '.join(indices)}] = {' + '.join(terms)}")
    if edges[0] != "wrap":
        lines[0] += f" + {b.indexed('inputs', 'w', choose.choice(SIGNED), some)} + {indices[-1]} % 2"
    lines[-1] += f" - x[{', '.join(indices)}]"
    b.indexed("outputs", "y", choose.choice(["f32", "f64", "i16", "i32"]), indices)

    def evaluate(extents):
        given = {"x": b.values([extents[i] for i in indices]), "h": b.values([3])}
        values, more = given["x"], 0
        if edges[0] != "wrap":
            given["w"] = b.values([extents[i] for i in some])
            more = spread(given["w"], some, indices) + np.arange(extents[indices[-1]]) % 2
        for outside, taps in zip(edges, stencils, strict=True):
            padded = np.pad(
                values, 3, **({"mode": MODES[outside]} if outside in MODES else {"constant_values": outside})
            )
            parts = (
                padded[tuple(slice(3 + n, 3 + n + extents[i]) for i, n in zip(indices, tap, strict=True))]
                for tap in taps
            )
            values, more = sum(part * weight for part, weight in zip(parts, given["h"], strict=True)) + more, 0
        return given, {"y": values - given["x"]}

    return Example(b.kernel | {"compute": "\n".join(lines)}, list(b.launches(evaluate)))


def _along_one_index(seed):
    """A builder, its indices, the one to go along, a term, and what gives that term's values."""
    choose = random.Random(~seed)
    indices = list("abc"[: choose.choice([1, 2, 2, 2, 3])])
    b = Builder(seed, indices, choose.choice([3000, 20000, 100000]))
    some, form = b.some(indices), choose.choice([*TERMS][:-1])
    x = b.indexed("inputs", "x", choose.choice(SIGNED), indices)
    w = b.indexed("inputs", "w", choose.choice(SIGNED), some)
    b.kernel["schedule"] = {"threads": choose.choice([32, 64, 512])} if choose.random() < 0.3 else {}

    def values(extents):
        given = {"x": b.values([extents[i] for i in indices]), "w": b.values([extents[i] for i in some])}
        return given, TERMS[form](given["x"], spread(given["w"], some, indices))

    return b, indices, choose.choice(indices), form.format(a=x, b=w), values


def scan(seed):
    """Running sums, which are then read in one of several ways."""
    b, indices, along, term, values = _along_one_index(seed)
    axis, last, x = indices.index(along), f"{b.spelt[along]} - 1", f"x[{', '.join(indices)}]"

    def t(subscript=along):
        return f"t[{', '.join(subscript if index == along else index for index in indices)}]"

    uses = {
        t(): lambda ts, xs: ts,
        f"{t()} - {x}": lambda ts, xs: ts - xs,
        f"{t()} + cumsum({x} > 0, {along})": lambda ts, xs: ts + (xs > 0).cumsum(axis),
        f"{t()} + cumsum({x}, {indices[0]})": lambda ts, xs: ts + xs.cumsum(0),
        f"{t(last)} - {t()}": lambda ts, xs: ts.take([-1], axis) - ts,
        t(f"{last} - {along}"): lambda ts, xs: np.flip(ts, axis),
        f"{t()} - max({t('j')})": lambda ts, xs: ts - ts.max(axis, keepdims=True),
        f"round(1 / max(softmax(where({t()} > 0, 0, -inf), {along}), 0.5 ** 18))": lambda ts, xs: np.where(
            ts > 0, (ts > 0).sum(axis, keepdims=True), 2**18
        ),
    }
    use = b.random.choice([t(), *uses])
    shape = b.random.sample(indices, len(indices)) if b.random.random() < 0.2 else indices
    y = b.indexed("outputs", "y", b.random.choice(["f32", "f64", "i32"]), shape)

    def evaluate(extents):
        given, terms = values(extents)
        return given, {"y": spread(uses[use](terms.cumsum(axis), given["x"]), indices, shape)}

    compute = f"{t()} = cumsum({term}, {along})\n{y} = {use}"
    return Example(b.kernel | {"compute": compute}, list(b.launches(evaluate)))


def ranking(seed):
    """The best few places, and something of the terms there; or the one best or worst."""
    b, indices, along, term, values = _along_one_index(seed)
    axis, kept = indices.index(along), [index for index in indices if index != along]
    ranks = b.random.choice([1, 2, 5, 8, 33, 70, 200, 1024][: 8 if len(kept) < 2 else 4])
    b.extents["r"] = b.spelt["r"] = b.kernel["ranges"]["r"] = ranks
    b.kernel["inputs"]["x"]["outside"] = 0

    def x(rank):
        place = f"t[{', '.join([*kept, rank])}]"
        return f"x[{', '.join(place if index == along else index for index in indices)}]"

    uses = {
        f"argmax({term})": (kept, lambda terms, xs: terms.argmax(-1)),
        f"argmin({term})": (kept, lambda terms, xs: terms.argmin(-1)),
        f"sum({x('r')} * r)": (kept, lambda terms, xs: xs @ np.arange(ranks)),
        f"argmin({x('r')})": (kept, lambda terms, xs: xs.argmin(-1)),
        f"cumsum({x('r')}, r)": ([*kept, "r"], lambda terms, xs: xs.cumsum(-1)),
        f"{x('r')} - min({x('j')})": ([*kept, "r"], lambda terms, xs: xs - xs.min(-1, keepdims=True)),
    }
    use = b.random.choice([*uses])
    lines = [f"t[{', '.join([*kept, 'r'])}] = argtopk({term}, r)"]
    lines += [f"{b.indexed('outputs', 'y', b.random.choice(['f32', 'i32']), uses[use][0])} = {use}"]
    if b.random.random() < 0.6:
        lines += [f"{b.indexed('outputs', 'z', 'i64', ['r', *kept])} = t[{', '.join([*kept, 'r'])}]"]

    def evaluate(extents):
        given, terms = values(extents)
        terms, xs = np.moveaxis(terms, axis, -1), np.moveaxis(given["x"], axis, -1)
        beyond = [(0, 0)] * len(kept) + [(0, ranks)]
        places = np.pad(np.argsort(-terms, kind="stable"), beyond, constant_values=-1)[..., :ranks]
        found = {"y": uses[use][1](terms, np.take_along_axis(np.pad(xs, beyond), places, -1))}
        found["z"] = np.moveaxis(places, -1, 0)
        return given, {name: found[name] for name in b.kernel["outputs"]}

    return Example(b.kernel | {"compute": "\n".join(lines)}, list(b.launches(evaluate)))


def broadcast(seed):
    choose = random.Random(~seed)
    indices = list("abc"[: choose.choice([2, 2, 3])])
    b = Builder(seed, indices, 40000)
    b.spelt["a"], b.kernel["sizes"]["A"] = "A", {"typical": 2**20}
    owns = {"x": indices, "g": b.some(indices), "h": b.some(indices)}
    x, g, h = (b.indexed("inputs", name, choose.choice(SIGNED), own) for name, own in owns.items())
    output = b.indexed("outputs", "y", choose.choice(SIGNED), indices)

    def evaluate(extents):
        given = {name: b.values([extents[i] for i in own]) for name, own in owns.items()}
        xs, gs, hs = (spread(given[name], own, indices) for name, own in owns.items())
        return given, {"y": xs * gs + hs}

    return Example(b.kernel | {"compute": f"{output} = {x} * {g} + {h}"}, list(b.launches(evaluate)))
