"""Bits, powers, wide integers, literal temporaries and bool, against Python's own integers and NumPy."""

import math
import random
import re
from itertools import product

import numpy as np
import pytest
import yaml

import kernwright
from kernwright.ir.bounds import of_call
from kernwright.ir.dtypes import F32, F64, I64
from kernwright.ir.expr import walk
from random_specs import integer_expression
from support import Built, diagnostics, kernels, plan_one, small_integers


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


ON_INTEGERS = {
    "a[i] & b[i]": lambda a, b: a & b,
    "a[i] | b[i] ^ ~a[i] & 6": lambda a, b: a | b ^ ~a & 6,
    "a[i] << b[i]": lambda a, b: a << b if 0 <= b < 64 else 0,
    "a[i] >> b[i]": lambda a, b: a >> b if 0 <= b < 64 else -(a < 0),
    "(a[i] & 3 == 1) + (a[i] >> 2 << 1) - (1 << (b[i] & 15))": lambda a, b: (
        (a & 3 == 1) + (a >> 2 << 1) - 2 ** (b & 15)
    ),
    "a[i] ** (b[i] % 50) + a[i] ** 2 + 3 ** 39": lambda a, b: a ** (b % 50) + a**2 + 3**39,
    "a[i] // 16 ** (b[i] % 8) % 16": lambda a, b: a // 16 ** (b % 8) % 16,
    "~(a[i] > 0) + 2 * ~((a[i] > 0) ^ (b[i] > 0))": lambda a, b: (a <= 0) + 2 * ((a > 0) == (b > 0)),
    "(a[i] and b[i]) + 2 * (a[i] or 0) + sign(a[i]) * ceil(b[i])": lambda a, b: (
        bool(a and b) + 2 * bool(a) + ((a > 0) - (a < 0)) * b
    ),
}
NARROW = ["a[i] >> b[i]", "a[i] << (b[i] & 15)", "(a[i] & 1) << min(b[i], 20)", "(a[i] % 4) ** (b[i] & 7)"]
FUNCTIONS = {
    "exp2": np.exp2, "log2": np.log2, "log1p": np.log1p, "expm1": np.expm1, "erf": np.vectorize(math.erf),
    "ceil": np.ceil, "trunc": np.trunc, "sign": np.sign,
}  # fmt: skip


def each_of(source, target, texts, in_loop=False):
    lines = [f"y{n}[i] = {text}" for n, text in enumerate(texts)]
    return {
        "sizes": {"N": {"typical": 63}},
        "inputs": {"a": f"{source}[N]", "b": f"{source}[N]"},
        "outputs": {f"y{n}": f"{target}[N]" for n in range(len(texts))},
        "compute": "\n  ".join(["for i in range(N):", *lines]) if in_loop else "\n".join(lines),
    }


TABLES = {"bits_i64": each_of("i64", "i64", ON_INTEGERS), "bits_u32": each_of("u32", "i64", ON_INTEGERS, True)}
TABLES["bits_i8"] = each_of("i8", "i32", NARROW)
for real in ("f32", "f64"):
    texts = [*(f"{name}(a[i])" for name in FUNCTIONS), "atan2(a[i], b[i])", "pi", "2 ** a[i]", "a[i] % b[i]"]
    TABLES[f"functions_{real}"] = each_of(real, real, texts)
SPEC = """
nibbles:
    inputs: {q: "u32[2]"}
    outputs: {w: "f16[16]", v: "u8[16]"}
    compute: |
      w[k] = q[k // 8] // 16 ** (k % 8) % 16
      v[k] = q[k >> 3] >> 4 * (k & 7) & 15
wide:
    inputs: {x: "i32[3, 40]", keep: "bool[3, 40]", s: f32}
    outputs: {top: "i32[3]", middle: "i64[3]", scaled: "u32[3]", third: "i32[3]", rough: "i32[3]", real: "f32[3]"}
    compute: |
      top[m] = max(where(keep[m, j], x[m, j], -inf))
      middle[m] = mean(x[m, j])
      t[m] = x[m, 0] * s
      u[m] = t[m] + 0.1 * 10
      scaled[m] = u[m]
      third[m] = x[m, 0] * (1 / 3)
      rough[m] = f32(x[m, 0]) + 0.0
      real[m] = t[m] - 1700000000.0
place_of_largest:
    sizes: {N: {typical: 41}}
    inputs: {x: "f32[3, N]"}
    outputs: {at: "i64[3]"}
    compute: |
      top[m] = max(x[m, j] * 0.3)
      at[m] = min(where(x[m, j] * 0.3 == top[m], j, inf))
squares:
    inputs: {x: "i32[2, 40]"}
    outputs: {y: "f32[2]", z: "f32[2]"}
    compute: |
      y[m] = sqrt(mean(x[m, j] ** 2))
      total[m] = sum(x[m, j] ** 2)
      z[m] = total[m]
steps:
    sizes: {N: {typical: 1001, min: 2}}
    inputs: {u: "f64[N]", v: "f32[N]"}
    outputs: {fine: "f64[N]", coarse: "f32[N]", fixed: "f64[N]", tiny: "f64[N]"}
    ranges: {i: N}
    compute: |
      h = 1 / (N - 1)
      at[i] = i * h
      g = f32(0.1)
      huge = 1e300
      fine[i] = u[i] * at[i]
      coarse[i] = v[i] * h
      fixed[i] = u[i] * g
      tiny[i] = u[i] / huge
in_loops:
    inputs: {u: "f64[11]", x: "i32[11]"}
    outputs: {u: "f64[11]", top: "i32[]", packed: "i64[]", seen: "bool[11]", y: "f32[11]"}
    compute: |
      h = 1 / (11 - 1)
      top = 0
      packed = 0
      for i in range(11):
        u[i] = u[i] * h
        y[i] = h
        top = max(top, where(i > 2, x[i], -inf))
        packed += (x[i] & 1) * 32 ** (10 - i)
        seen[i] = 0
        for j in range(i):
          seen[i] += x[j] & 2
assigned_again:
    inputs: {x: "i32[4, 3]", b: "u8[4]"}
    outputs: {total: "i32[4]", halves: "f32[4]", count: "i16[4]"}
    compute: |
      t[i] = 0.0 * b[i]
      p[i] = b[i] ** 2
      c[i] = b[i] > 0
      for m in range(4):
        p[m] = p[m] / 2
        for j in range(3):
          t[m] += x[m, j]
          c[m] += 1
      total[i] = t[i]
      halves[i] = p[i]
      count[i] = c[i]
truths:
    inputs: {x: "f32[64]", m: {type: "bool[64]", outside: true}}
    outputs: {y: "bool[64]", n: "bool[64]", count: "i32[]", none: "bool[]", shifted: "u8[64]", chosen: "bool[64]"}
    compute: |
      y[i] = x[i]
      positive[i] = x[i] > 0
      n[i] = ~positive[i] & ~m[i]
      count = sum(m[i])
      none = ~max(m[i])
      shifted[i] = m[i + 1]
      chosen[i] = ~where(x[i] > 0, m[i], False)
mask_transposed:
    inputs: {x: "bool[64, 64]"}
    layout: HW -> WH
mask_stencil:
    inputs: {x: {type: "bool[64, 256]", outside: 1}}
    outputs: {y: "bool[64, 256]"}
    ranges: {r: 3, s: 3}
    compute: y[i, j] = min(x[i + r - 1, j + s - 1]) ^ x[i, j]
mask_product:
    inputs: {a: "bool[32, 64]", b: "bool[32, 64]"}
    outputs: {y: "bool[32, 32]", count: "i32[32, 32]"}
    compute: |
      count[m, n] = sum(a[m, k] * b[n, k])
      y[m, n] = count[m, n]
"""
TEXT = yaml.dump({"kernels": TABLES | yaml.safe_load(SPEC)}, sort_keys=False)
BUILT = Built(TEXT)


def pairs(values):
    return map(list, zip(*product(values, repeat=2), strict=True))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("bits_i64", [0, 1, -1, 5, -7, 31, 32, 63, 64, 4097, 2**32, 2**63 - 1, -(2**63)]),
        ("bits_u32", [0, 1, 5, 31, 32, 63, 64, 0x76543219, 2**32 - 1]),
    ],
)
def test_integers_act_as_i64(name, values):
    a, b = pairs(values)
    for (text, function), got in zip(ON_INTEGERS.items(), BUILT.run(name, a=a, b=b).values(), strict=True):
        assert got.tolist() == [wrapped(function(*pair)) for pair in zip(a, b, strict=True)], text


def test_so_do_those_that_are_held_in_32_bits():
    a, b = map(np.array, pairs([0, 1, -1, 3, 15, 31, 32, 40, 64, 127, -128]))
    wanted = [a >> b, a << (b & 15), (a & 1) << np.minimum(b, 20), (a % 4) ** (b & 7)]
    np.testing.assert_array_equal([*BUILT.run("bits_i8", a=a, b=b).values()], wanted)


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
def test_random_expressions_give_what_numpy_does(dtype):
    generator, ends = random.Random(dtype), np.iinfo(dtype)
    texts = [integer_expression(generator, ["a[i]", "b[i]"]) for _ in range(40)]
    # Each has a kernel of its own, so that it is held in 32 bits wherever it can be.
    built = Built(yaml.dump({"kernels": {f"e{n}": each_of(dtype, "i64", [text]) for n, text in enumerate(texts)}}))
    a, b = map(np.array, pairs([0, 1, 2, 7, 31, 33, 64, ends.max, ends.min, max(ends.min, -1), max(ends.min, -6)]))
    names = {"a": a, "b": b, "i": slice(None), "I": np.int64, "min": np.minimum, "sign": np.sign, "where": np.where}
    for number, text in enumerate(texts):
        with np.errstate(all="ignore"):
            wanted = eval(re.sub(r"\d+", r"I(\g<0>)", text), names)
        np.testing.assert_array_equal(built.run(f"e{number}", a=a, b=b), wanted, text)


@pytest.mark.parametrize("name", ["&", "|", "^", "<<", ">>", "//", "%", "**"])
def test_bounds_hold_every_result(name):
    ends = [(low, high) for low, high in product([-9, -1, 0, 1, 2, 7, 8], repeat=2) if low <= high]
    for a, b in product(ends, [each for each in ends if name != "**" or each[0] >= 0]):
        x, y = np.arange(a[0], a[1] + 1)[:, None], np.arange(b[0], b[1] + 1)
        with np.errstate(all="ignore"):
            results = eval(f"x {name} y", {"x": x, "y": y})
        low, high = of_call(name, a, b)
        assert low <= results.min() and results.max() <= high, (a, b)


def test_nibbles_come_out_of_a_word():
    for got in BUILT.run("nibbles", q=[0x76543219, 0xFEDCBA98]).values():
        assert got.tolist() == [9, *range(1, 16)]


@pytest.mark.parametrize(
    ("text", "output", "dtype"),
    [
        ("b[i] ** 7", "f32", I64),
        ("b[i] ** 8", "f32", F32),
        ("b[i] ** 8", "i16", I64),
        ("2 ** (b[i] - 1)", "i16", F32),
        ("2 ** (N - 1 - i)", "i16", I64),
        ("2 ** (N - 2 - i)", "i16", F32),
        ("2 ** (b[i] - 1)", "i32", F64),
        ("b[i] * 0.5", "i32", F32),
    ],
)
def test_the_type_of_a_power(text, output, dtype):
    plan = plan_one(f"""
        sizes: {{N: {{typical: 8}}}}
        inputs: {{b: "u8[N]"}}
        outputs: {{y: "{output}[N]"}}
        compute: y[i] = -({text})
    """)
    assert [node.dtype for node in walk(plan.kernel.statements[0].value) if getattr(node, "function", "") == "neg"] == [
        dtype
    ]


def test_a_power_heeds_the_bounds_of_its_loop():
    plan = plan_one("""
        outputs: {y: "i64[60, 60]"}
        compute: |
          for i in range(60):
            for j in range(i + 1):
              y[i, j] = 3 ** (i - j)
    """)
    assert not any(node.dtype.is_float for node in walk(plan.kernel.program.statements["S1"].action.stores[0][1]))


def test_a_wide_integer_does_not_pass_through_f32():
    got = BUILT.run("wide", x=np.full((3, 40), 1700000001), keep=np.eye(3, 40), s=1)
    assert {name: values[0].item() for name, values in got.items()} == {
        "top": 1700000001, "middle": 1700000001, "scaled": 1700000002, "third": 566666667, "rough": 1700000000,
        "real": 0,
    }  # fmt: skip


@pytest.mark.long
def test_nor_in_a_scan_a_gather_a_product_or_a_segment():
    text = """
    k:
      inputs: {x: "i32[40, 40]", w: "f32[40, 40]", first: "i32[3]"}
      outputs: {scan: "i64[40]", gather: "i32[40]", product: "i64[40, 40]", segment: "i32[2]"}
      ranges: {m: 2}
      compute: |
        scan[i] = cumsum(x[0, i] * 1.0, i) / (i + 1)
        gather[i] = x[first[1] % 40, i] * 1.0
        product[i, l] = sum(x[i, j] * w[j, k] * w[k, l])
        segment[m] = max(where(first[m] <= k < first[m + 1], x[0, k], -inf))
    """
    got = Built(kernels(text)).run("k", x=np.full((40, 40), 1700000001), w=np.eye(40), first=[0, 9, 40])
    assert {name: {*values.flat} for name, values in got.items()} == {name: {1700000001} for name in got}


def test_floats_that_it_does_not_meet_stay_f32():
    x = np.random.default_rng(0).standard_normal((3, 41))
    assert BUILT.run("place_of_largest", x=x).tolist() == x.argmax(1).tolist()


def test_a_sum_of_squares_that_becomes_a_float_does_not_wrap():
    got = BUILT.run("squares", x=np.full((2, 40), -(2**31)))
    assert (got["y"][0], got["z"][0]) == (2.0**31, 40 * 2.0**62)


def test_a_literal_temporary_has_the_precision_of_its_reader():
    got = BUILT.run("steps", u=np.ones(1001), v=np.ones(1001))
    np.testing.assert_array_equal(got["fine"], np.arange(1001) * (1 / 1000))
    assert (got["coarse"][0], got["fixed"][0], got["tiny"][0]) == (np.float32(0.001), float(np.float32(0.1)), 1e-300)


def test_loops_follow_the_same_rules():
    got = BUILT.run("in_loops", u=np.ones(11), x=[1, 0, 0, 1700000001, 2, 2, 0, 0, 0, 0, 1])
    assert (got["u"][0], got["y"][0], got["top"], got["packed"]) == (
        0.1,
        np.float32(0.1),
        1700000001,
        2**50 + 2**35 + 1,
    )
    assert got["seen"].tolist() == [False] * 5 + [True] * 6


def test_a_temporary_that_loops_assign_again_holds_all_its_values():
    got = BUILT.run("assigned_again", x=np.full((4, 3), 500000001), b=np.full(4, 3))
    assert [each[0] for each in got.values()] == [1500000003, 4.5, 4]


def test_a_specs_own_pi_hides_the_constant():
    plan = plan_one('{inputs: {pi: f32}, outputs: {y: "f32[]"}, compute: y = pi}')
    assert plan.kernel.statements[0].value.scalar.name == "pi"


@pytest.mark.parametrize("bits", [32, 64])
def test_functions_follow_numpy(bits):
    real = np.dtype(f"f{bits // 8}")
    tiny = np.finfo(real).smallest_normal
    values = [0.0, -0.0, 1e-9, 0.5, -0.75, -1, 2.5, -2.5, 7, 100, tiny / 4, tiny / 6, 1e30, np.inf, -np.inf, np.nan]
    a, b = (np.array(each, real) for each in pairs(values))
    with np.errstate(all="ignore"):
        x, y = a.astype(float), b.astype(float)
        wanted = [*(each(x) for each in FUNCTIONS.values()), np.arctan2(x, y), np.full(len(a), np.pi), 2**x, a % b]
        for number, got in enumerate(BUILT.run(f"functions_f{bits}", a=a, b=b).values()):
            np.testing.assert_allclose(got, wanted[number].astype(real), 3 * np.finfo(real).eps, err_msg=str(number))


@pytest.mark.parametrize(("bits", "least", "most"), [(32, -149, 127), (64, -1074, 1023)])
def test_exp2_and_log2_are_exact_on_powers_of_two(bits, least, most):
    exponents = np.arange(least, most + 1)
    powers = np.ldexp(1.0, exponents)
    np.testing.assert_array_equal(BUILT.run(f"functions_f{bits}", a=exponents, b=powers)["y0"], powers)
    np.testing.assert_array_equal(BUILT.run(f"functions_f{bits}", a=powers, b=powers)["y1"], exponents)


def test_a_bool_is_one_for_anything_but_zero():
    x = np.resize([0.0, -0.0, 0.25, -256, np.nan, 1e-40, np.inf], 64).astype(np.float32)
    raw = np.resize(np.array([0, 1, 255, 2, 0], np.uint8), 64)
    got, m = BUILT.run("truths", x=x, m=raw.view(bool)), raw != 0
    wanted = [x != 0, ~(x > 0) & ~m, m.sum(), False, [*m[1:], 1], ~((x > 0) & m)]
    for (name, values), right in zip(got.items(), wanted, strict=True):
        np.testing.assert_array_equal(values.view(np.uint8) if values.dtype == bool else values, right, name)


def test_bool_in_a_product():
    a, b = small_integers(32, 64) > 2, small_integers(32, 64, seed=1) > 2
    got = BUILT.run("mask_product", a=a, b=b)
    np.testing.assert_array_equal(got["count"], a.astype(int) @ b.T)
    np.testing.assert_array_equal(got["y"], a @ b.T)


@pytest.mark.long
def test_python_takes_and_gives_bool(tmp_path):
    (path := tmp_path / "masks.yaml").write_text(
        kernels('flip: {inputs: {x: "bool[4]"}, outputs: {y: "bool[4]"}, compute: "y[i] = ~x[i]"}')
    )
    got = kernwright.load(path).flip(np.array([True, False, False, True]))
    assert got.dtype == bool and got.tolist() == [False, True, True, False]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.long) for name in yaml.safe_load(TEXT)["kernels"]]
)
def test_check_passes(name):
    BUILT.assert_passes(name)


def test_compiles_cleanly():
    BUILT.assert_compiles_cleanly()


def test_a_literal_of_64_bits_is_respelled():
    (found,) = diagnostics(plan_one, '{outputs: {y: "i64[]"}, compute: y = 0x9E3779B97F4A7C15}')
    assert eval(found.fix.split("`")[1]) == wrapped(0x9E3779B97F4A7C15)
