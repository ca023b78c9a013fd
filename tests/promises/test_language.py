"""Rules of the spec language that no one family's tests show."""

import numpy as np
import pytest
import yaml

from support import Built, diagnostics, kernels, plan_one, plan_text

IO = 'inputs: {x: "f32[8, 8]", u: "u64[8]"}\noutputs: {y: "f32[8, 8]"}\n'
COPY = 'inputs: {x: "f32[8]"}\nperm: [0]\n'


def test_the_defaults():
    kernel = plan_one("""
        sizes: {N: {typical: 8}}
        inputs: {x: {type: "f16[N]", strides: [2]}}
        perm: [0]
    """).kernel
    (size,), (x, y) = kernel.sizes, kernel.tensors
    assert [target.name for target in kernel.targets] == ["sm_80", "sm_90"]
    assert (size.min, size.max, size.multiple_of) == (0, 2**31 - 1, 1)
    assert (x.align, y.align, y.name, y.dtype, y.is_dense) == (2, 16, "y", x.dtype, True)


def test_a_kernel_overrides_its_files_targets():
    copy = yaml.safe_load(COPY)
    module = plan_text(yaml.dump({"arch": ["sm_86", "sm_120"], "kernels": {"a": copy, "b": copy | {"arch": "sm_100"}}}))
    assert [[target.number for target in plan.kernel.targets] for plan in module.plans] == [[86, 120], [100]]


def test_numpys_and_pytorchs_spellings():
    spellings = {"f16": "float16 half", "bf16": "bfloat16", "f32": "float32 float single", "f64": "float64 double"}
    spellings |= {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "i16": "short", "i32": "int", "i64": "long"}
    pairs = [(short, word) for short, words in spellings.items() for word in words.split()]
    pairs += [(f"{sign or 'i'}{bits}", f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
    for short, word in pairs:
        assert str(plan_one(COPY.replace("f32", word.upper())).kernel.tensors[0].dtype) == short


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (IO + "compute: y[i, j] = u[i] + 1", "u64 is only moved or cast"),
        (IO + "compute: y[i, j] = max(u[k])", "u64 is only moved or cast"),
        (IO + "compute: y[i, i] = 1", "cannot be a subscript on the left"),
        (IO + "compute: y[u, j] = 1", "u is u64[8], of rank 1, but has 0 subscripts here"),
        (IO + "compute: y[n, j] = 1\nsizes: {n: 8}", "y[8, j] writes outside y"),
        (IO + "compute: y[i, j] = x[i // 0, j]", "division by 0"),
        (IO + "compute: y[i, j] = x[S * i, j]\nsizes: {S: {typical: 2}}", "reads outside x at S=2"),
        (IO + "compute: y[i, j] = x[i, j]\nranges: {i: 4}", "i has extent 4 in `ranges`, but 8 in y"),
        (IO + "compute: y[i, j] = sum(x[i, k])\nranges: {k: 9}", "x[i, k] reads outside x"),
        (IO + "compute: y[i, j] = x[i, j + S]\nsizes: {S: {typical: [0, 1]}}", "reads outside x at S=1"),
        (IO + "compute: y[i, j] = sum(x[i, k] * x[j, k])\nkind: transpose", "it has a sum of products"),
        ('inputs: {x: "f32[8]"}\noutputs: {x: "f16[8]"}\ncompute: x[i] = 1', "differs between `inputs` and `outputs`"),
        ('inputs: {x: {type: "f32[8]", strides: [-1]}}\nperm: [0]', "a stride of x, -1, is negative"),
        ('inputs: {x: "f32[8]", z: "f32[8]"}\nperm: [0]', "the only input"),
        ('sizes: {C: {typical: 8}}\ninputs: {x: "f16[2, C]"}\nlayout: NC -> NC4c', "4 does not divide axis C"),
    ],
)
def test_an_error(text, message):
    assert message in diagnostics(plan_one, text)[0].message


BUILT = Built(
    kernels("""
    precision:
      inputs: {x: "f32[2]", d: "f64[2]", alpha: f64}
      outputs: {wide: "f64[2]", by_way_of_f32: "f64[2]", narrow: "f32[2]", scaled: "f32[2]"}
      compute: |
        wide[i] = x[i] * 0.1
        t[i] = x[i] * 0.1
        by_way_of_f32[i] = t[i]
        narrow[i] = (x[i] + 1e-9) - d[i]
        scaled[i] = (x[i] + alpha) - x[i]
    integers:
      sizes: {N: {typical: 4}, F: 3}
      inputs: {sum: "i32[N]", u: "u64[N]", big: i64}
      outputs: {power: "f32[N]", half: "f32[N]", count: "i64[N]", moved: "u64[N]", cast: "i64[N]"}
      compute: |
        power[i] = sum[i] ** -1
        half[i] = sum[i] / 2
        count[i] = big + N * F + i
        moved[i] = u[i]
        cast[i] = i64(u[i]) - 1
    some_terms:
      inputs: {x: {type: "i8[5]", outside: 100}}
      outputs: {y: "f32[]"}
      ranges: {j: 2, k: 6}
      compute: y = mean(x[j]) + sum(x[k]) + sum(j)
    not_chosen:
      inputs: {x: "f32[2]", scale: "f32[]"}
      outputs: {y: "f32[2]"}
      compute: y[i] = where(x[i] > 0, log(x[i]) + scale, 7)
    """)
)


def test_a_statement_with_an_f64_is_f64_throughout_and_a_temporary_has_its_own_type():
    got = BUILT.run("precision", x=[1, 3], d=[1, 3], alpha=1e-9)
    assert got["wide"].tolist() == [0.1, 3 * 0.1]
    assert got["by_way_of_f32"].tolist() == (np.float32([1, 3]) * np.float32(0.1)).tolist()
    np.testing.assert_allclose([got["narrow"], got["scaled"]], 1e-9, rtol=1e-6)


def test_integers_sizes_and_indices_as_numbers_beside_a_tensor_named_like_a_function():
    top = 2**64 - 1
    got = BUILT.run("integers", sum=[1, 2, -4], u=np.array([top, 2**53 + 1, 0], np.uint64), big=2**60)
    assert {name: each.tolist() for name, each in got.items()} == {
        "power": [1, 0.5, -0.25],
        "half": [0.5, 1, -2],
        "count": [2**60 + 9 + i for i in range(3)],
        "moved": [top, 2**53 + 1, 0],
        "cast": [2**63 - 2, 2**53, -1],
    }


def test_ranges_crop_and_pad_reductions_that_stand_side_by_side():
    assert BUILT.run("some_terms", x=[1, 2, 3, 4, 5]) == 1.5 + 115 + 1


def test_where_takes_nothing_from_the_branch_not_chosen():
    assert BUILT.run("not_chosen", x=[1, -1], scale=2).tolist() == [2, 7]
