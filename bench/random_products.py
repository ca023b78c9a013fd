"""Seeded random GEMMs of the sizes that models have, for finding shapes that the planner serves badly."""

import random

_EPILOGUES = [
    "{}", "{} + bias[n]", "relu({} + bias[n])", "gelu({} + bias[n])", "{} + skip[m, n]",
    "silu({} + bias[n]) * skip[m, n]",
]  # fmt: skip


def spec_text(count: int, seed: int) -> str:
    """A fifth have few rows, a fifth have an odd extent, and two fifths are more than one plain product."""
    generator, forms, lines = random.Random(seed), random.Random(f"forms {seed}"), ["kernels:"]
    for number in range(count):
        sizes = {name: 8 * round(2 ** generator.uniform(low, 10.5)) for name, low in (("M", 5), ("N", 5), ("K", 4))}
        kind = generator.choice(["plain", "plain", "plain", "few", "odd"])
        if kind == "few":
            sizes["M"] = generator.randint(2, 16)
        if kind == "odd":
            sizes[generator.choice("MNK")] += 1
        dtype, output = generator.choice([("f16", "f16"), ("bf16", "bf16"), ("bf16", "bf16"), ("i8", "bf16")])
        if dtype == "i8":
            sizes["K"] += sizes["K"] & 8
        a, b = generator.choice([("m, k", "n, k")] * 3 + [("m, k", "k, n"), ("k, m", "k, n")])
        epilogue = generator.choice(_EPILOGUES)
        inputs = {"a": f"{dtype}[{a.upper()}]", "b": f"{dtype}[{b.upper()}]"}
        inputs |= {name: f"{output}[{shape}]" for name, shape in (("bias", "N"), ("skip", "M, N")) if name in epilogue}
        outputs, product, others = {"y": f"{output}[M, N]"}, f"sum(a[{a}] * b[{b}])", []
        form = forms.choice(["parts", "low_rank", "scaled", "chain", *["one"] * 6])
        if form == "parts":
            sizes["G"] = 8 * forms.randint(2, 128)
            inputs["c"], outputs["z"] = f"{dtype}[{b.upper().replace('N', 'G')}]", f"{output}[M, G]"
            others.append(f"z[m, g] = sum(a[{a}] * c[{b.replace('n', 'g')}])")
        if form == "low_rank":
            sizes["R"], low, up = forms.choice([16, 32, 64]), a.replace("k", "r"), b.replace("k", "r")
            inputs |= {"low": f"{dtype}[{low.upper()}]", "up": f"{dtype}[{up.upper()}]"}
            product = f"({product} + sum(low[{low}] * up[{up}]))"
        if form == "scaled":
            inputs |= {"down": "f32[M]", "across": "f32[N]"}
            product = f"sum(a[{a}] * down[m] * b[{b}] * across[n])"
        if form == "chain":
            sizes["J"] = 8 * forms.randint(2, 32)
            inputs |= {"b": f"{dtype}[{b.upper().replace('N', 'J')}]", "c": f"{dtype}[N, J]"}
            product = f"sum(a[{a}] * b[{b.replace('n', 'j')}] * c[n, j])"
        lines += [
            f"  {kind}_{form}_{number}_{'x'.join(map(str, sizes.values()))}:",
            f"    sizes: {sizes | {'M': {'typical': sizes['M']}} if generator.random() < 0.5 else sizes}",
            f"    inputs: {inputs}",
            f"    outputs: {outputs}",
            "    compute: |",
            *(f"      {each}" for each in (f"y[m, n] = {epilogue.format(product)}", *others)),
        ]
    return "\n".join(lines) + "\n"
