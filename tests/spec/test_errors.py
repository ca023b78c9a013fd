"""In each bad spec, `^` stands just before the character that the error must point at."""

import pytest

from support import diagnostics, kernels, plan_text

IO = 'inputs: {x: "f32[4, 8]", b: "f32[8]"}\noutputs: {y: "f32[4, 8]"}\n'
PRODUCT = 'inputs: {a: "f16[64, 64]"}\noutputs: {y: "f16[64, 64]"}\ncompute: y[m, n] = sum(a[m, k] * a[n, k])\n'
COUNTS = 'inputs: {at: "i32[9]"}\noutputs: {y: "%s[4]"}\n'
MOVE = 'inputs: {x: "f16[256, 256]"}\nperm: [1, 0]\n'

BAD_KERNELS = [
    (IO + "^comput: y[i, j] = x[i, j]", "unknown key 'comput'", "did you mean 'compute'?"),
    (IO + "compute: y[i, j] = x[i, j]\n^compute: y[i, j] = 0", "duplicate key 'compute'", "remove"),
    (IO + "compute: y[i, j] = ^gleu(x[i, j])", "unknown function 'gleu'", "did you mean 'gelu'?"),
    (IO + "compute: y[i, j] = x[i, j] + b[^i]", "i has extent 4 in y, but 8 in b", "ranges"),
    (IO + "compute: y[i, j] = ^x @ b", "not part of the compute language", "sum(a[m, k] * b[k, n])"),
    (IO + "compute: y[i, j] = ^x[i]", "of rank 2, but has 1 subscript", "one subscript"),
    (IO + "compute: y[i, j] = ^y[i, j] + 1", "y is read before it is written", "inputs"),
    (IO + "compute: ^x[i, j] = 1", "x is an input", "outputs"),
    (IO + "compute: y[i, ^2 * j] = b[j]", "cannot be a subscript on the left", "bare index"),
    (IO + "compute: y[i, 1 + ^j] = 1", "j stands alone in no subscript", "ranges"),
    (IO + "compute: ^y[i, 1 + j] = b[j]", "y[i, j + 1] writes outside y", "change the offset"),
    (IO + "compute: y[^j, 0] = b[j]\nranges: {j: 2}", "j has extent 2 in `ranges`, but 4 in y", "`0 + j`"),
    (IO + "compute: y[i, 0] = 1; y[i, j] = ^y[i, j] + 1", "no earlier statement has set", "under `inputs`"),
    (IO + "compute: y[i, j] = 0; ^y[i, floor(b[j])] += 1", "varies from run to run", "sum(where(floor(b[j]) == "),
    (IO + "compute: y[i, j] = 0; y[j, 0] = b[^j]", "j has extent 4 in y, but 8 in b", "0 + j"),
    (COUNTS % "i32" + "compute: ^y[at[i]] += 1", "there is nothing to add to", "inputs"),
    (COUNTS % "i16" + "compute: y[b] = 0; ^y[at[i]] += 1", "i16", "i32"),
    (IO + "compute: y[^max(x[i, j]), 0] = 1", "a reduction cannot be on the left", "statement of its own"),
    (IO + "compute: y[i, ^argmax(x[i, j])] = 1", "a reduction cannot be on the left", "statement of its own"),
    (IO + "compute: t[^0] = 1; y[i, j] = t[0]", "t is not declared", "temporaries"),
    (IO + "compute: t[j] = b[j]; y[i, j] = ^t[j - 1]", "reads outside t", '{t: {type: "f32[8]", outside: 0}}'),
    (IO + "temporaries: {t: {type: f32, ^align: 4}}\ncompute: y[i, j] = 1", "unknown key 'align'", "remove it"),
    (IO + "temporaries: {t: f32}\ncompute: y[i, j] = ^t", "t is read before it is written", "earlier statement"),
    (IO + "compute: y[i, j] = b[^k]", "k is not on the left", "reduce"),
    (IO + "compute: y[i, j] = ^sum(x[i, j])", "no index to reduce over", "rename"),
    (IO + "compute: y[i, j] = sum(^max(x[k, l]))", "inside another", "statement of its own"),
    (IO + "compute: y[i, j] = ^b[i * j]", "b[i * j] may read outside b", "outside: 0"),
    (IO + "compute: y[i, j] = b[j] + ^b[j + 1]", "b[j + 1] reads outside b: 8 exceeds 7", "outside"),
    (IO + "compute: y[i, j] = where(j > 0, ^b[j - 1], 0)", "reads outside b: it reaches -1", "outside"),
    (IO + "compute: y[i, j] = ^relu(x[i, j], 0)", "relu takes 1 argument, not 2", "commas"),
    (IO + "compute: y[i, j] = ^__import__('os')", "unknown function", "use one of"),
    (IO + "compute: y[i, j] = ^1e60", "does not fit f32", "inf"),
    (IO + "compute: |\n  t[i, j] = x[i, j]\n  y[i, j] = 2 * ^tt[i, j]", "unknown tensor 'tt'", "inputs"),
    (IO + "compute: >\n  y[i, j] = x[i, j]\n  + ^alpha", "unknown name 'alpha'", "alpha: f32"),
    (IO + 'compute: "y[i, j] = ^(x[i, j]"', "never closed", "Python's syntax"),
    (IO + "compute: ^t[i, j] = x[i, j]", "no statement writes the output y", "add a statement"),
    (IO + "compute: y[i, j] = x[i, j]\nkind: ^gemm", "no sum of products", "kind: pipeline"),
    (IO + "compute: y[i, j] = x[i, j]\nranges: {^r: 3}", "no statement has an index r", "use one of"),
    ('inputs: {x: "^f17[4]"}\nperm: [0]', "unknown dtype 'f17'", "use one of"),
    ("inputs:\n  x: f16[4, ^M]\nperm: [1, 0]", "unknown size 'M'", "M: {typical"),
    ("inputs:\n  x: f16[^8 / 2]\nperm: [0]", "not integer arithmetic", "//"),
    ("inputs: {x: ^f16[4, 4]}\nperm: [1, 0]", "needs quotes", '"f16[4, 4]"'),
    ("inputs:\n  x: f16[4, 4]\nperm: ^[1, 1]", "not a permutation", "[1, 0]"),
    ("inputs:\n  x: f16[4, 6]\nlayout: ^NC -> NC4c", "4 does not divide axis C, of extent 6", "outside: 0"),
    ("inputs:\n  x: f16[4, 6]\nlayout: ^NC -> NH", "axis C is on only one side", "same capitals"),
    ("inputs:\n  x: f16[4, 6]\nlayout: ^NC -> NCc", "cannot read `c` in NCc", "NCHW4c"),
    ("inputs:\n  x: f16[4, 6]\nlayout: ^1 c -> c", "an axis of extent 4", "a name"),
    ("inputs:\n  x: {type: 'f16[2, 3]', outside: clamp}\nlayout: ^C3c -> C8c", "its last block", "a number"),
    ("inputs:\n  x: f16[4, 6]\nlayout: ^nc -> cn", "`nc` names 1 axes", "in capitals"),
    ("inputs:\n  x: f16[4, 6]\nlayout: ^a (b c) -> a c b", "the lengths of b and c", "`c: 4`"),
    ("sizes: {c: 4}\ninputs:\n  x: f16[4, 6]\nlayout: ^a (b c) -> a c b", "4 does not divide axis (b c)", "outside"),
    ("sizes: {b: 5}\ninputs:\n  x: f16[4, 6]\nlayout: ^a b -> b a", "length 5 by `sizes`, but 6", "rename"),
    ("inputs:\n  x: f16[4, 6]\nlayout: ^a b -> a", "axis b is only on the left", "both sides"),
    ("inputs:\n  x: f16[4, 6]\nlayout: ^a b -> a b c", "axis c is only on the right", "`c: 4`"),
    ("inputs:\n  x: f16[4, 6]\nlayout: ^a b -> a b a", "axis a twice", "its own name"),
    ("inputs:\n  x: f16[4, 6]\nlayout: ^a b -> ... b a", "`...` stands for no axes", "on the left too"),
    ("inputs:\n  x: f16[4, 6]\nlayout: ^a b -> ((b a))", "cannot read the layout", "b (h p) c"),
    ("inputs:\n  x: f16[4, 6]\nlayout: ^NCH -> NHC", "NCH has 3 axes", "one extent"),
    ('inputs:\n  x: {type: "u8[4]", outside: ^300}\nperm: [0]', "300 does not fit u8", "0 to 255"),
    ('inputs:\n  x: {type: "f32[4]", align: ^6}\nperm: [0]', "aligned to 6 bytes", "power of two"),
    ('inputs:\n  x: {type: "f32[4]", strides: ^[1, 1]}\nperm: [0]', "1 axes but 2 strides", "one stride"),
    ("inputs:\n  s: ^f16\ncompute: y = s", "passed by value cannot be f16", "f16[]"),
    ("sizes:\n  M: ^{max: 8}\n" + MOVE, "needs `typical`", "typical: 4096"),
    ("sizes:\n  M: {typical: ^6, multiple_of: 4}\n" + MOVE, "not a multiple of 4", "use 8"),
    ("sizes:\n  M: ^many\n" + MOVE, "cannot be 'many'", "an integer"),
    ("sizes: {x: 4}\ninputs:\n  ^x: f16[4]\nperm: [0]", "'x' is already a size", "rename"),
    (MOVE + "arch: [sm_80, ^sm_75]", "unknown target 'sm_75'", "sm_80"),
    (MOVE + "kind: ^transpos", "cannot be 'transpos'", "did you mean 'transpose'?"),
    (MOVE + "schedule: {^stage: 2}", "unknown key 'stage'", "did you mean 'stages'?"),
    (MOVE + "schedule: {warps: ^4}", "a transpose cannot take `warps: 4`", "threads"),
    (MOVE + "schedule: {stages: ^0}", "cannot be 0", "at least 1"),
    ("inputs:\n  x: ^f16[-1, 4]\nperm: [1, 0]", "an extent of x, -1, is negative", "at least 0"),
    (IO + "compute: |\n  for i in range(4):\n    y[i, 0] = b[i] + ^b[i + 5]", "b[i + 5] reads outside", "narrow"),
    (IO + "compute: |\n  for i in range(5):\n    y[0, 0] = 0; ^y[i, 0] = 1", "y[i, 0] writes outside", "narrow"),
    (PRODUCT + "schedule: {tile: ^[64, 64]}", "a gemm cannot take", "[m, n, k]"),
]


def marked_place(text):
    before = text[: text.index("^")]
    return before.count("\n") + 1, len(before) - before.rfind("\n")


def as_kernel(body, name="k"):
    return kernels(f"{name}:\n  " + body.replace("\n", "\n  "))


def assert_only_fault(text, message, fix):
    (found,) = diagnostics(plan_text, text.replace("^", "", 1))
    assert (found.place.line, found.place.column) == marked_place(text)
    assert message in found.message
    assert fix in found.fix


@pytest.mark.parametrize(("body", "message", "fix"), BAD_KERNELS, ids=[row[1] for row in BAD_KERNELS])
def test_bad_kernel(body, message, fix):
    assert_only_fault(as_kernel(body), message, fix)


@pytest.mark.parametrize("name", ["write", "norm", "select", "class", "main", "cudaMalloc", "float4", "EOF", "_x"])
def test_a_name_that_c_already_has(name):
    assert_only_fault(as_kernel(MOVE, "^" + name), f"the kernel name '{name}' is", f"my_{name}")


@pytest.mark.parametrize(
    ("text", "message", "fix"),
    [
        (as_kernel(MOVE) + as_kernel(MOVE, "^k_refusal")[9:], "already belongs to the kernel k", "rename"),
        (as_kernel(MOVE, "^a-b"), "cannot be a name", "ASCII"),
        ("kernels:\n^\tk: 1\n", "tab", "spaces"),
        ("^", "needs `kernels`", "kernels:"),
        ("kernels:\n  k: ^!!python/object:os.system {}\n", "means nothing", "remove"),
        (as_kernel(MOVE) + "---\n^kernels: {}\n", "one YAML document", "merge"),
        (
            as_kernel('outputs: {y: {type: "f32[4, 4]", strides: ^[2, 1]}}\ncompute: y[i, j] = 1'),
            "share",
            "stride",
        ),
    ],
)
def test_bad_file(text, message, fix):
    assert_only_fault(text, message, fix)


def test_all_faults_come_at_once_and_none_follows_from_another():
    text = kernels("""
        first:
          colour: red
          inputs:
            x: f17[4]
            z: f32[4]
          outputs:
            y: f32[4]
            w: f32[4]
          compute: |
            y[i] = x[i]
            w[i] = gleu(z[i]) + sine(z[i])
        second:
          each: {T: [f16, f32]}
          inputs:
            x: T[4]
          perm: [3]
    """)
    assert [found.place.line for found in diagnostics(plan_text, text)] == [3, 5, 12, 12, 17]


def test_each_tensor_and_each_statement_reports_its_own_breach():
    statements = as_kernel(IO + "compute: |\n  t[i, j] = x[i, j] + b[j + 1]\n  y[i, j] = t[i, j] + b[j - 1]")
    tensors = as_kernel("inputs:\n  a: f32[-1]\n  b: f32[1099511627776]\noutputs: {y: 'f32[]'}\ncompute: y = 1")
    assert [found.place[1:] for found in diagnostics(plan_text, statements)] == [(6, 27), (7, 27)]
    assert [found.place[1:] for found in diagnostics(plan_text, tensors)] == [(4, 10), (5, 10)]


def test_places_count_characters_after_comments_in_any_script():
    assert_only_fault("# 縮尺 😀 é\n" + as_kernel(IO + "compute: |\n  # ширина\n  y[i, j] = 1 + ^z"), "'z'", "inputs")
