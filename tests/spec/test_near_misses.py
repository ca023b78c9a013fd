"""One slip in a sound spec gives one error, which names its cause; and doing as the fix says mends it."""

import pytest

from support import diagnostics, plan_text

SOUND = """\
kernels:
  k:
    sizes:
      M: {typical: 64}
      N: 8
    inputs:
      x: f32[M, N]
      b: f32[N]
    outputs:
      y: f32[M, N]
    compute: y[i, j] = x[i, j] * 2
    schedule: {stages: 1}
"""
RIGHT, FORMULA = "x[i, j] * 2", "y[i, j] = x[i, j] * 2"
NEXT = "\n      "

# What is replaced, the slip, a part of the message, a part of the fix, and what following that fix gives.
SLIPS = [
    (RIGHT, "x[i, j] ^ 2", "`^` takes integers", "**", "x[i, j] ** 2"),
    (RIGHT, "b[j] > 0 && b[j] < 1", "`&&`", "`and`", "b[j] > 0 and b[j] < 1"),
    (RIGHT, "b[j] || b[j]", "`||`", "`or`", "b[j] or b[j]"),
    (RIGHT, "2 * !b[j]", "`!`", "(not a)", "2 * (not b[j])"),
    (RIGHT, "b[j] > 0 ? 1 : 0", "`? :`", "where(", "where(b[j] > 0, 1, 0)"),
    (RIGHT, "b[j]>0?1:0", "`? :`", "where(", "where(b[j]>0, 1, 0)"),
    (RIGHT, "b[j] => 0", "`=>`", ">=", "b[j] >= 0"),
    (RIGHT, "b[j] AND 1", "`AND`", "lower case", "b[j] and 1"),
    (RIGHT, "x[i, j] .* b[j]", "`.*`", "dot", "x[i, j] * b[j]"),
    (RIGHT, "x[i][j]", "`x[i]`", "one pair of brackets", "x[i, j]"),
    (RIGHT, "x(i, j)", "not a function", "`x[i, j]`", "x[i, j]"),
    (RIGHT, "exp[b[j]]", "'exp'", "round brackets", "exp(b[j])"),
    (RIGHT, "np.exp(b[j])", "np.exp", "just `exp`", "exp(b[j])"),
    (RIGHT, "b[j].to(f16)", "b[j].to", "f16(x[i])", "f16(b[j])"),
    (RIGHT, "(float)b[j]", "cast", "`float(...)`", "float(b[j])"),
    (RIGHT, "0.5f * b[j]", "suffix", "`0.5`", "0.5 * b[j]"),
    (RIGHT, "0,5 * b[j]", "(0, 5 * b[j])", "0.5", "0.5 * b[j]"),
    (RIGHT, "2b[j]", "`*` is missing", "`2 * ...`", "2 * b[j]"),
    (RIGHT, "np.pi", "np.pi", "`pi`", "pi"),
    (RIGHT, "true", "'true'", "`True`", "True"),
    (RIGHT, "i & 15u", "suffix", "`15`", "i & 15"),
    (RIGHT, "b[j] > 0 & b[j] < 1", "`0 & b[j]`", "(a > 0) & (b > 0)", "(b[j] > 0) & (b[j] < 1)"),
    (RIGHT, "i > 0 & j > 1", "`0 & j`", "(a > 0) & (b > 0)", "(i > 0) & (j > 1)"),
    (RIGHT, "0 < i & 7 < 4", "`i & 7`", "bracket it", "0 < (i & 7) < 4"),
    (RIGHT, "i and 15", "15", "`&` or `|` for bits, and `where", "i & 15"),
    (RIGHT, "b[j] or -1.5", "-1.5", "`where", "where(b[j], b[j], -1.5)"),
    (RIGHT, "~b[j] > 0", "`~` takes integers", "~(a > 0)", "~(b[j] > 0)"),
    (RIGHT, "b[j / 2]", "j / 2", "use //", "b[j // 2]"),
    (RIGHT, "gelu(b[j], approximate='tanh')", "approximate", "gelu_tanh(x)", "gelu_tanh(b[j])"),
    (RIGHT, "clamp(b[j], max=1)", "max=1", "`-inf`", "clamp(b[j], -inf, 1)"),
    (RIGHT, "asinh(b[j])", "'asinh'", "in terms of", "log(b[j] + sqrt(b[j] ** 2 + 1))"),
    (RIGHT, "b[j]\u2075", "superscript five", "** for a power", "b[j] ** 5"),
    (RIGHT, "b[j] \u2248 1", "almost equal", "in ASCII", "abs(b[j] - 1) < 0.01"),
    (RIGHT, "nan", "'nan'", "(0 / 0)", "(0 / 0)"),
    (RIGHT, "float('inf')", "'inf'", "quotes", "float(inf)"),
    (RIGHT, "pow(b[j], 2)", "'pow'", "**", "b[j] ** 2"),
    (RIGHT, "np.maximum(b[j], 0)", "np.maximum", "`max(a, b)`", "max(b[j], 0)"),
    (RIGHT, "sum(x[i, k], axis=1)", "axis=1", "one argument", "sum(x[i, k])"),
    (RIGHT, "softmax(x[i, j], dim=-1)", "`dim`", "softmax(x[m, n], n)", "softmax(x[i, j], j)"),
    (RIGHT, "np.cumsum(x[i, j], 1)", "no method", "cumsum(x[m, n], n)", "cumsum(x[i, j], j)"),
    (RIGHT, "argtopk(x[i, k], j, largest=False)", "keyword", "argtopk(-x[m, n], c)", "argtopk(-x[i, k], j)"),
    (RIGHT, "norm(x[i, k], dim=1)", "'norm'", "sqrt(sum(", "sqrt(sum(x[i, k] ** 2))"),
    (RIGHT, "max(x[i, k], 1)", "k is not on the left", "one argument", "max(x[i, k])"),
    (RIGHT, "sum(x[i, k], where=k < j)", "where=", "sum(where(", "sum(where(k < j, x[i, k], 0))"),
    (RIGHT, "x[i, j].masked_fill(j > i, 0)", "masked_fill", "where(", "where(j > i, 0, x[i, j])"),
    (RIGHT, "x[i, j].half()", ".half", "`half(...)`", "half(x[i, j])"),
    (RIGHT, "x[i, j].exq()", ".exq", "use one of", "exp(x[i, j])"),
    (RIGHT, "x.shape[1]", "x.shape", "`sizes`", "N"),
    (RIGHT, "x[i]", "rank 2", "`x[i0, i1]`", "x[i, j]"),
    (RIGHT, "x[i, ...]", "`...`", "an index for each axis", "x[i, j]"),
    (RIGHT, "x[-1, j]", "reads outside", "`M - 1`", "x[M - 1, j]"),
    (RIGHT, "int(b[j])", "rounds", "`int(trunc(...))`", "int(trunc(b[j]))"),
    (RIGHT, "fp4(b[j])", "'fp4'", "e2m1", "e2m1(b[j])"),
    (FORMULA, "y[i, -2] = 1", "writes outside", "`6`", "y[i, 6] = 1"),
    (FORMULA, "y, z = torch.topk(x, 8)", "not a statement", "argtopk", "y[i, j] = argtopk(x[i, k], j)"),
    ("f32[N]", "fp8_e4m3[N]", "'fp8_e4m3'", "`e4m3`", "e4m3[N]"),
    ("f32[N]", "ue8m0[N]", "'ue8m0'", "`e8m0`", "e8m0[N]"),
    ("f32[N]", "float4_e2m1fn_x2[N]", "_x2", "count the elements", "e2m1[2 * N]"),
    ("f32[N]", "{type: 'f32[N]', outside: replicate}", "'replicate'", "`clamp`", "{type: 'f32[N]', outside: clamp}"),
    ("f32[N]", "{type: 'f32[N]', outside: nan}", "'nan'", "`.nan`", "{type: 'f32[N]', outside: .nan}"),
    ("f32[N]", "{type: 'f32[N]', padding: 0}", "'padding'", "`outside`", "{type: 'f32[N]', outside: 0}"),
    (RIGHT, "lambda * b[j]", "`lambda` is a Python keyword", "rename", "N * b[j]"),
    (RIGHT, "b[j] \u2212 1", "minus sign", "`-`", "b[j] - 1"),
    (RIGHT, "b[j] \u00d7 2", "multiplication sign", "`*`", "b[j] * 2"),
    (RIGHT, "b[j]\u00b2", "superscript two", "** 2", "b[j] ** 2"),
    (RIGHT, "\u0445[i, j]", "cyrillic small letter ha", "ASCII", "x[i, j]"),
    (RIGHT, "b[j]\u200b", "zero width space", "remove", "b[j]"),
    (FORMULA, "y(i, j) = 1", "square brackets", "`y[...] =`", "y[i, j] = 1"),
    (FORMULA, "y[i][j] = 1", "y[i][j]", "one pair of brackets", "y[i, j] = 1"),
    (FORMULA, "`y[i, j] = 1`", "backticks", "remove", "y[i, j] = 1"),
    (FORMULA, "| y[i, j] = 1", "line after", "move", f"|{NEXT}y[i, j] = 1"),
    (FORMULA, f"{NEXT}- y[i, j] = 1", "a list", "`compute: |`", f"|{NEXT}y[i, j] = 1"),
    (FORMULA, f"|{NEXT}// one{NEXT}y[i, j] = 1", "`//`", "`#`", f"|{NEXT}# one{NEXT}y[i, j] = 1"),
    (FORMULA, f"|{NEXT}float t = 1.0{NEXT}y[i, j] = t", "declaration", "`float`", f"|{NEXT}t = 1.0{NEXT}y[i, j] = t"),
    (FORMULA, f"|{NEXT}y[i, j] = 1 +{NEXT}2", "after `+`", "brackets", f"|{NEXT}y[i, j] = (1 +{NEXT}2)"),
    (FORMULA, f"|{NEXT}y[i, j] = 1{NEXT}+ 2", "`+2`", "brackets", f"|{NEXT}y[i, j] = (1{NEXT}+ 2)"),
    ("f32[N]", "torch.float32[N]", "torch.float32", "remove `torch.`", "float32[N]"),
    ("f32[N]", "uint8_t[N]", "uint8_t", "`u8`", "u8[N]"),
    ("f32[N]", "__nv_bfloat16[N]", "__nv_bfloat16", "`bf16`", "bf16[N]"),
    ("f32[N]", "boolean[N]", "'boolean'", "use bool", "bool[N]"),
    ("f32[N]", "f32[?]", "f32[?]", "names from `sizes`", "f32[N]"),
    ("f32[N]", "{type: f32[N]}", "needs quotes", '"f32[N]"', '{type: "f32[N]"}'),
    ("f32[N]", "{type: f32, shape: [N]}", "'shape'", 'type: "f16[M, N]"', '{type: "f32[N]"}'),
    ("f32[N]", "\u201df32[N]\u201d", "quotation mark", '`"`', '"f32[N]"'),
    ("N: 8", "N:\u00a08", "no-break space", "plain space", "N: 8"),
    ("N: 8", "N\uff1a 8", "fullwidth colon", "`:`", "N: 8"),
    ("N: 8", "N:8", "needs a space", "add", "N: 8"),
    ("N: 8", "N = 8", "colon", "`N: ...`", "N: 8"),
    ("N: 8", "N: dynamic", "'dynamic'", "typical", "N: {typical: 8}"),
    ("      N: 8", "\tN: 8", "tab", "spaces", "      N: 8"),
    ("{stages: 1}", "{stages:1}", "'stages:1'", "`stages: 1`", "{stages: 1}"),
    ("{stages: 1}", "\n    stages: 1", "'stages'", "under `schedule:`", f"{NEXT}stages: 1"),
    ("kernels:", "arch: sm_80, sm_90\nkernels:", "'sm_80, sm_90'", "[sm_80, sm_90]", "arch: [sm_80, sm_90]\nkernels:"),
    ("kernels:", "common: &a {N: 8}\nkernels:", "'common'", "first place that uses it", "kernels:"),
    ("kernels:", "// ops\nkernels:", "`//`", "`#`", "# ops\nkernels:"),
    ("kernels:", "```yaml\nkernels:", "Markdown", "remove", "kernels:"),
    ("kernels:", "<<<<<<< HEAD\nkernels:", "conflict", "markers", "kernels:"),
]


@pytest.mark.parametrize(("old", "slip", "message", "fix", "mended"), SLIPS, ids=[ascii(row[1]) for row in SLIPS])
def test_a_slip_is_named_and_its_fix_works(old, slip, message, fix, mended):
    (found,) = diagnostics(plan_text, SOUND.replace(old, slip))
    assert message in found.message and fix in found.fix
    assert plan_text(SOUND.replace(old, mended)).plans


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "shift_jis"])
def test_another_encoding_is_named_as_the_cause(encoding):
    comment = {"cp1252": "# größe\n", "shift_jis": "# 縮尺\n"}.get(encoding, "")
    (found,) = diagnostics(plan_text, (comment + SOUND).encode(encoding))
    assert "as UTF-8" in found.fix
