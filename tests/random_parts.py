"""Seeded random statements that set parts of tensors or scatter to them, each with its own evaluation in NumPy."""

import random
from itertools import pairwise

import numpy as np

from random_pipelines import Builder, Example

SHAPES = {"copy": "mn", "turned": "nm", "row": "n", "reduced": "mnk", "product": "mk", "window": "mn"}


class Chain:
    """Statements on `y` and a temporary `t`, both [A, width]. Inputs are small integers, so every result is exact."""

    def __init__(self, seed, kinds):
        self.choose, self.kinds = random.Random(~seed), kinds
        self.builder = b = Builder(seed, ["a"], self.choose.choice([12, 140]))
        b.extents["a"] = max(b.extents["a"], 3)
        b.spelt["a"] = "A" if b.kernel["sizes"] else b.extents["a"]
        b.kernel["sizes"] = {"A": {"typical": b.extents["a"], "min": 3}} if b.kernel["sizes"] else {}
        self.width = self.choose.choice([2, 3, 4, 24, 33, 64, 136, 192])
        self.dtype = self.choose.choice(["f32", "f32", "i32", "i64"])
        self.lines, self.steps, self.makers, self.whole = [], [], {}, set()
        b.tensor("outputs", "y", self.dtype, [b.spelt["a"], self.width])
        if self.choose.random() < 0.4:
            b.kernel["inputs"]["y"] = b.kernel["outputs"]["y"]
            self.makers["y"] = lambda rows: b.values([rows, self.width])
            self.whole.add("y")

    def input(self, dtype, shape, make):
        name = f"x{len(self.makers)}"
        self.builder.kernel["inputs"][name] = {"type": f"{dtype}[{', '.join(map(str, shape))}]"}
        self.makers[name] = make
        return name

    def operand(self, order, extents, lacking):
        """An input along these indices, where `m` has `lacking` fewer values than there are rows."""
        spelt = extents | {"m": f"{self.builder.spelt['a']} - {lacking}"}

        def make(rows):
            return self.builder.values([(extents | {"m": rows - lacking})[each] for each in order])

        return self.input("f16" if self.dtype == "f32" else "i8", [spelt[each] for each in order], make)

    def value(self, m, n, lacking, width):
        """Its text, and what gives its array from the tensors."""
        kind, extents = self.choose.choice(self.kinds), {"n": width, "k": self.choose.choice([5, 16, 40])}
        if self.whole and self.choose.random() < 0.45:
            name, top = self.choose.choice(sorted(self.whole)), self.choose.randint(0, lacking)
            left = self.choose.randint(0, self.width - width)
            rest = f" + sum({name}[{top} + {m}, j]) % 3" if self.choose.random() < 0.2 else ""

            def read(given):
                rows = given[name][top : len(given[name]) - lacking + top]
                return rows[:, left : left + width] + 1 + (rows.sum(1, keepdims=True) % 3 if rest else 0)

            return f"{name}[{top} + {m}, {left} + {n}] + 1{rest}", read
        x = self.operand(SHAPES[kind], extents, lacking)
        if kind == "product":
            w = self.operand("nk", extents, lacking)
            return f"sum({x}[{m}, k] * {w}[{n}, k])", lambda given: given[x] @ given[w].T
        if kind == "window":
            self.builder.kernel["inputs"][x]["outside"] = 0
            return f"{x}[{m}, {n} - 1] + {x}[{m}, {n}]", lambda g: np.pad(g[x], [(0, 0), (1, 0)])[:, :-1] + g[x]
        text = f"{x}[{', '.join({'m': m, 'n': n}.get(each, each) for each in SHAPES[kind])}]"
        change = {"turned": np.transpose, "reduced": lambda array: array.max(2)}.get(kind, np.asarray)
        return f"max({text})" if kind == "reduced" else text, lambda given: change(given[x])

    def statement(self, target, left, width, top=0, lacking=0, sign=""):
        """With a `sign`, the rows are chosen by data."""
        number, ranges = len(self.lines), self.builder.kernel["ranges"]
        m, n = f"m{number}", f"n{number}" if width > 1 or self.choose.random() < 0.2 else "0"
        text, value = self.value(m, n, lacking, width)
        ranges |= {m: f"{self.builder.spelt['a']} - {lacking}"} | ({n: width} if n != "0" else {})

        def places(rows):
            numbers = self.builder.numbers
            return numbers.choice(np.arange(-2, rows + 2), rows - lacking, replace=sign == "+=")

        at = sign and self.input("i32", [ranges[m]], places)
        self.lines.append(f"{target}[{f'{at}[{m}]' if at else f'{top} + {m}'}, {left} + {n}] {sign or '='} {text}")

        def step(given):
            array = given[target]
            rows = given[at] if at else np.arange(len(array) - lacking) + top
            new, is_inside = np.broadcast_to(value(given), (len(rows), width)), (rows >= 0) & (rows < len(array))
            if sign == "+=":
                np.add.at(array[:, left : left + width], rows[is_inside], new[is_inside])
            else:
                array[rows[is_inside], left : left + width] = new[is_inside]

        self.steps.append(step)

    def add(self, target):
        choose, width = self.choose, self.width
        if choose.random() < (0.25 if target in self.whole else 0.8 if target == "t" else 0.5):
            unit = choose.choice([1, 8, 8]) if width > 8 else 1
            cuts = range(width) if width <= 4 else {0, *(choose.randrange(0, width, unit) for _ in range(2))}
            for left, right in choose.sample(parts := [*pairwise([*sorted(cuts), width])], len(parts)):
                self.statement(target, left, right - left)
            self.whole.add(target)
            return
        left, lacking = choose.choice([0, 0, choose.randrange(width)]), choose.choice([0, 0, 1, 2])
        can_add = target in self.whole and self.dtype != "f32"
        sign = choose.choice(["", "", "=", *["+="] * 2 * can_add])
        own = choose.choice([width - left, choose.randint(1, width - left)])
        self.statement(target, left, own, choose.randint(0, lacking), lacking, sign)

    def evaluate(self, extents):
        rows = extents["a"]
        inputs = {name: make(rows) for name, make in self.makers.items()}
        given = {name: np.zeros((rows, self.width)) for name in "yt"} | {k: v.copy() for k, v in inputs.items()}
        for step in self.steps:
            step(given)
        return inputs, {"y": given["y"]}


def parts(seed, kinds=(*SHAPES, "copy", "copy")):
    chain = Chain(seed, kinds)
    b, targets = chain.builder, [*chain.choose.choices("yyt", k=chain.choose.randint(0, 2)), "y"]
    for target in targets:
        chain.add(target)
    if "t" in targets:
        b.kernel["temporaries"] = {"t": f"{chain.dtype}[{b.spelt['a']}, {chain.width}]"}
    counts = {b.extents["a"], *([3, b.extents["a"] + 8] if b.kernel["sizes"] else [])}
    launches = [({"A": rows} if b.kernel["sizes"] else {}, *chain.evaluate({"a": rows})) for rows in sorted(counts)]
    return Example(b.kernel | {"compute": "\n".join(chain.lines)}, launches)
