"""Seeded random contractions: any dtypes, layouts, number of products, epilogue and schedule."""

import random

from random_specs import DTYPES, Builder

PAIRS = [("f16", "f16"), ("bf16", "bf16")] * 4 + [("i8", "i8"), ("u8", "i8"), ("e4m3", "e4m3"), ("e5m2", "e4m3")]
PAIRS += [("f32", "f32")] * 3 + [("f64", "f64"), ("bf16", "i8"), ("e4m3", "f16"), ("f32", "f16"), ("i16", "u8")]
PORTABLE_PINS = {"stages": [1, 2, 3, 5], "tile": [[16, 16, 32], [32, 64, 32], [64, 32, 64]], "split_k": [2, 3, 7]}


def contraction(seed, pins=PORTABLE_PINS, scale=1, pairs=PAIRS):
    """With a `scale`, the fastest axes are that many times longer, and so aligned."""
    b = Builder(seed)
    counts = [b.random.choice(choices) for choices in ([0, 0, 1], [1, 1, 1, 2], [1, 1, 1, 2], [1, 1, 1, 2])]
    names = zip(["b", "mp", "nq", "kr"], counts, [2, 70 // scale, 70 // scale, 140 // scale], strict=True)
    batch, rows, columns, depth = (b.indices(letters[:count], budget) for letters, count, budget in names)
    for index in (each[-1] for each in (rows, columns, depth) if b.random.random() < 0.85):
        if isinstance(b.extents[index], int):
            b.extents[index] *= scale
        else:
            b.kernel["sizes"][b.extents[index]]["typical"] *= scale

    def operand(dtype, side):
        order = b.random.choice([batch + side + depth] * 2 + [batch + depth + side, b.shuffled(batch + side + depth)])
        return b.tensor("inputs", dtype, order)

    first, second = b.random.choice(pairs)
    x = operand(first, rows)
    value = f"sum({x} * {operand(second, columns)})"
    if b.random.random() < 0.25:
        other = x if b.random.random() < 0.7 else operand(first, rows)
        gate = f"sum({operand(second, columns)} * {other})"
        value = b.random.choice(["{} * relu({})", "({} + {})"]).format(value, gate)
    order = b.shuffled(batch + rows + columns) if b.random.random() < 0.25 else batch + rows + columns
    if b.random.random() < 0.3:
        value = f"({value} + {b.operand(order, ['f16', 'f32'])})"
    dtypes = [each for each in DTYPES if each != "f64"]
    return b.finish(value, order, dtypes, pins) | {"precision": b.random.choice(["f32", "tf32x3", "tf32"])}


def for_hopper(seed):
    """One that is pinned to Hopper's own kernel."""
    pins = {"stages": [2, 3, 5], "split_k": [1, 3, 5], "warps": [4, 8]}
    kernel = contraction(seed, pins, scale=random.Random(seed).choice([4, 8, 16]), pairs=PAIRS[:15])
    kernel["schedule"] = {key: value for key, value in kernel["schedule"].items() if key in pins}
    kernel["schedule"]["cluster"] = [1, 2, [1, 2]][seed % 3]
    return kernel | {"arch": "sm_90", "precision": ["tf32", "tf32x3"][seed // 2 % 2]}


def joined(seed):
    """Products that share an operand, or two that are added. Odd seeds are pinned to Hopper's kernel."""
    b, on_hopper = Builder(seed), seed % 2
    first, second = b.random.choice(PAIRS[:12] if on_hopper else PAIRS)
    (batch, rows), is_k_major = (b.indices(names, 4) for names in ("b"[: seed // 2 % 2], "m")), b.random.random() < 0.7
    b.extents |= {name: 16 * b.random.randint(1, 9) for name in "mkr"} | {"n": 80, "g": 48, "e": 16}
    b.kernel["sizes"].pop("M", None)

    def product(x, column, k):
        return f"sum({x} * {b.tensor('inputs', second, [*batch, *[column, k][:: 1 if is_k_major else -1]])})"

    x, lines = b.tensor("inputs", first, [*batch, *rows, "k"]), []
    if b.random.random() < 0.4:
        values = {"n": f"({product(x, 'n', 'k')} + {product(b.tensor('inputs', first, [*batch, 'm', 'r']), 'n', 'r')})"}
    else:
        values = {column: product(x, column, "k") for column in "nge"[: b.random.randint(2, 3)]}
    dtypes = b.random.sample(["f16", "bf16", "f32", "i8", "e4m3"], 2)
    for column, value in values.items():
        target = b.tensor("outputs", b.random.choice(dtypes), [*batch, *rows, column])
        lines.append(f"{target} = {b.epilogue(value, [b.random.choice([column, 'm'])], ['f16', 'f32'])}")
    pins = {"cluster": b.random.choice([1, 2]), **b.some({"split_k": [2, 3]})} if on_hopper else b.some(PORTABLE_PINS)
    pins = {key: value for key, value in pins.items() if not (on_hopper and key == "unroll")}
    return b.kernel | {"compute": "\n".join(lines), "schedule": pins, "arch": "sm_90" if on_hopper else "sm_80"}
