"""Following a hint gives the values that the user meant."""

import re

import numpy as np
import pytest
import yaml

from kernwright.spec.slips import FORMULAS, STATEMENTS
from support import Built, diagnostics, plan_text

REALS = np.array([0, 1e-9, -1e-9, 0.5, -0.5, 0.49999997, 1, -1, 2.5, -2.5, 3, 10, 1000, -40, 80, np.nan], np.float32)
WHOLE = np.array([0, 1, -1, 2, 3, 5, 15, 16, 31, -16, 255, 0x76543219, -(2**31), 2**31 - 1, 7, 8])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


# What NumPy has no function of the same name for.
MEANT = {
    "exp10": lambda x: 10**x, "ln": np.log, "nearbyint": np.rint, "xor": np.bitwise_xor, "expit": sigmoid,
    "roundf": lambda x: np.trunc(x + np.copysign(0.5, x)), "swish": lambda x: x * sigmoid(x),
    "relu6": lambda x: x.clip(0, 6), "leaky_relu": lambda x: np.maximum(x, x / 100),
    "elu": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)), "softplus": lambda x: np.logaddexp(0, x),
    "logsigmoid": lambda x: -np.logaddexp(0, -x), "log_sigmoid": lambda x: -np.logaddexp(0, -x),
    "hardswish": lambda x: x * (x / 6 + 0.5).clip(0, 1), "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "clamp_min": np.maximum, "clamp_max": np.minimum,
    "hardsigmoid": lambda x: (x / 6 + 0.5).clip(0, 1), "quick_gelu": lambda x: x * sigmoid(1.702 * x),
}  # fmt: skip


def is_on_bits(name):
    return bool(re.search(r"bitwise|shift|invert|^xor", name))


def kernel(dtype, texts):
    lines = [f"y{n}[i] = " + re.sub(r"\b([abx])\b", r"\1[i]", text) for n, text in enumerate(texts)]
    return {
        "inputs": dict.fromkeys("abx", f"{dtype}[256]"),
        "outputs": {f"y{n}": f"{dtype}[256]" for n in range(len(texts))},
        "compute": "\n".join(lines),
    }


def hint(slip):
    (found,) = diagnostics(plan_text, yaml.dump({"kernels": {"k": kernel("f32", [slip])}}))
    return re.findall("`([^`]*)`", found.fix)


NAMES = {dtype: [name for name in FORMULAS if is_on_bits(name) == (dtype == "i64")] for dtype in ("f32", "i64")}
OTHERS = {
    "(int)x": (hint("(int)x")[0].replace("...", "x"), lambda a, b: np.nan_to_num(np.trunc(a))),
    "x.long()": (hint("x.long()")[1].replace("[i]", ""), lambda a, b: np.nan_to_num(np.trunc(a))),
    "a << b": (hint("a << 2")[0].replace("b", "2"), lambda a, b: a * 4),
    "a >> b": (hint("a >> 2")[0].replace("b", "2"), lambda a, b: a / 4),
    "nan": (hint("nan")[0], lambda a, b: a * np.nan),
    "np.e": (hint("np.e")[0], lambda a, b: np.full(256, np.e)),
    "a > 0 & b > 0": (hint("a > 0 & b > 0")[0], lambda a, b: (a > 0) & (b > 0)),
    "fmaxf": (hint("fmaxf(a, b)")[0], np.fmax),
}
KERNELS = {f"of_{dtype}": kernel(dtype, [hint(f"{name}(x)")[0] for name in own]) for dtype, own in NAMES.items()}
KERNELS["others"] = kernel("f32", [text for text, _ in OTHERS.values()])
BUILT = Built(yaml.dump({"kernels": KERNELS}, sort_keys=False))


def outputs(name, values):
    a, b = (each.ravel() for each in np.meshgrid(values, values))
    got = BUILT.run(name, a=a, b=b, x=a).values()
    return (*(each.astype(float if values is REALS else int) for each in (a, b)), got)


@pytest.mark.parametrize(("dtype", "values"), [("f32", REALS), ("i64", WHOLE)])
def test_each_formula_is_the_function_that_was_asked_for(dtype, values):
    a, b, results = outputs(f"of_{dtype}", values)
    for name, got in zip(NAMES[dtype], results, strict=True):
        with np.errstate(all="ignore"):
            wanted = (MEANT.get(name) or getattr(np, name))(*(a, b) if re.search(r"\bb\b", FORMULAS[name]) else (a,))
            tolerance = 0 if name == "log10" or dtype == "i64" else 1e-5
            np.testing.assert_allclose(got, wanted.astype(got.dtype), tolerance, tolerance * 1e-32, err_msg=name)


def test_so_are_the_other_hints():
    a, b, results = outputs("others", REALS)
    for (slip, (_, meant)), got in zip(OTHERS.items(), results, strict=True):
        np.testing.assert_allclose(got, meant(a, b), 1e-6, err_msg=slip)


X, IDS = np.random.default_rng(0).normal(size=(6, 8)).round(1), np.array([3, 0, 5, 1, 2, 4])
OF_ROWS = {
    "logsumexp": np.log(np.exp(X).sum(1)), "log_softmax": X - np.log(np.exp(X).sum(1, keepdims=True)),
    "var": X.var(1, ddof=1), "std": X.std(1, ddof=1), "norm": np.linalg.norm(X, axis=1),
    "rms_norm": X / np.sqrt((X * X).mean(1, keepdims=True)), "count_nonzero": np.count_nonzero(X, 1),
    "layer_norm": (X - X.mean(1, keepdims=True)) / X.std(1, keepdims=True), "cummax": np.maximum.accumulate(X, 1),
    "sort": np.sort(X), "take": X[IDS], "gather": X[range(6), IDS], "scatter": X[IDS.argsort()],
    "bincount": np.bincount(IDS, minlength=8), "one_hot": np.eye(8)[IDS], "tril": np.tril(X), "triu": np.triu(X),
    "roll": np.roll(X, 1, 1), "flip": np.flip(X, 1), "cat": np.hstack([X, X]),
}  # fmt: skip


def of_rows(name):
    return {
        "sizes": {"N": 8, "ddof": 1},
        "inputs": {"x": {"type": "f32[6, N]", "outside": 0}, "ids": "i32[6]"},
        "outputs": {"y": f"{'i32' if name == 'bincount' else 'f32'}{[*OF_ROWS[name].shape]}"},
        "compute": hint(f"{name}(x)")[0],
    }


@pytest.mark.long
def test_so_are_the_statements_for_a_function_of_rows():
    assert {STATEMENTS[name] for name in OF_ROWS} == {*STATEMENTS.values()}
    built = Built(yaml.dump({"arch": "sm_80", "kernels": {f"by_{name}": of_rows(name) for name in OF_ROWS}}))
    for name, wanted in OF_ROWS.items():
        np.testing.assert_allclose(built.run(f"by_{name}", x=X, ids=IDS), wanted, 1e-4, 1e-6, err_msg=name)


def test_the_hint_for_attention_is_fused():
    tensors = dict.fromkeys("qkv", "bf16[256, 64]") | {"scale": "f32"}
    own = {"inputs": tensors, "outputs": {"o": "bf16[256, 64]"}, "kind": "attention", "compute": hint("sdpa(x)")[0]}
    assert plan_text(yaml.dump({"arch": "sm_80", "kernels": {"k": own}})).plans


@pytest.mark.parametrize("name", ["nanmax", "cumprod", "erfc", "erfcf", "asinh", "selu", "sinc", "signbit", "lround"])
def test_another_function_is_not_taken_for_one_of_ours(name):
    (found,) = diagnostics(plan_text, yaml.dump({"kernels": {"k": kernel("f32", [f"{name}(x)"])}}))
    assert "did you mean" not in found.fix
