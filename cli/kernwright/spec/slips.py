"""What people type from habit in other languages, and what to write instead."""

import ast
import keyword
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from kernwright.errors import suggest
from kernwright.ir.dtypes import DTYPES, find_dtype
from kernwright.ir.functions import FUNCTIONS


class Slip(NamedTuple):
    pattern: str  # Any group in it is the text that `{}` stands for, and that the error points at.
    message: str
    fix: str


class Found(NamedTuple):
    column: int  # From 0.
    message: str
    fix: str


def find_slip(line: str, slips: Sequence[Slip]) -> Found | None:
    """The first of these that the start of a faulty line shows, outside its comment."""
    for pattern, message, fix in slips:
        if found := re.search(pattern, line[:1000].partition("#")[0]):
            group = found.lastindex or 0
            return Found(found.start(group), message.replace("{}", found[group]), fix.replace("{}", found[group]))
    return None


_PRODUCT = "write a product with indices, as `sum(a[m, k] * b[k, n])`"
_WHERE = "use `where(condition, a, b)`"
_UNDECLARED = "a temporary needs no declaration"
_TERNARY = Slip(r"(\?).*:", "there is no `? :` in the compute language", _WHERE)
_C_COMMENT = Slip(r"^\s*(//)|(/\*)", "`{}` does not start a comment", "start it with `#`")
_NAMES_IN_PYTHON = "|".join(word for word in keyword.kwlist if word not in ("and", "or", "not", "for", "in"))

# These upset a later line than their own.
IN_A_FILE: Sequence[Slip] = (
    Slip(r"^\s*(```)", "the spec is wrapped in a Markdown code fence", "remove the lines that start with ```"),
    Slip(r"^<<<<<<< ", "not valid YAML: a merge has left a conflict here", "keep one side, and remove the markers"),
    _C_COMMENT,
)
IN_YAML = (
    Slip(r"^ *(\t)", "YAML does not allow a tab here", "indent with spaces"),
    _TERNARY,
    Slip(r":\s+[|>][-+]?\s+(\S)", "a block of text starts on the line after `|`", "move this there, and indent it"),
    Slip(r":\s+(`)", "backticks do not quote text in YAML", "remove them"),
    Slip(r"^\s*(\w+:)[^\s:]", "`{}` needs a space after it", "add one"),
    Slip(r"^\s*(\w+) *=[^=]", "a key ends with a colon, and not `=`", "write `{}: ...`"),
)
IN_BRACES = (
    Slip(r"\bcompute:\s*([^\s\"'])", "a formula inside braces needs quotes", 'write it like "y[i] = 2 * x[i]"'),
    Slip(r":\s*(\w+\[[^\]]*\])", "a type inside braces needs quotes", 'write "{}"'),
)
IN_A_FORMULA = (
    Slip(r"\bfor *\(.*;", "a loop is written as in Python", "write `for i in range(N):`, and indent its body"),
    Slip(r"&&", "there is no `&&` in the compute language", "use `and`"),
    Slip(r"\|\|", "there is no `||` in the compute language", "use `or`"),
    Slip(r"!(?!=)", "there is no `!` in the compute language", "use `not`, in brackets: `(not a)`"),
    _TERNARY,
    _C_COMMENT,
    Slip(r"=>|=<|<>|~=|===", "`{}` is not a comparison", "use one of == != < <= > >="),
    Slip(r"\D(\.[*/])", "there is no `{}` in the compute language", "remove the dot: arithmetic is elementwise"),
    Slip(r">>>", "there is no `>>>` in the compute language", "write `(a & 0xffffffff) >> b`, for 32 bits"),
    Slip(r"(?<![\w.])(0[xX][\da-fA-F]+|\d+)[uUlL]+\b", "a number takes no suffix", "write `{}`"),
    Slip(r":=", "a statement assigns with a plain `=`", "remove the colon"),
    Slip(r"(?<![\w.])([\d.]+(?:e[-+]?\d+)?)[fF]\b", "a number takes no suffix", "write `{}`"),
    Slip(r"(?<![\w.])0+([1-9]\d*)\b(?![.e])", "an integer cannot start with 0", "write `{}`"),
    Slip(r"\((int|long|short|[iu]\d+)\) *[\w(]", "a cast is written as a call", "write `{}(trunc(...))`"),
    Slip(r"\((float|double|half|bool|b?f\d+)\) *[\w(]", "a cast is written as a call", "write `{}(...)`"),
    Slip(r"^\s*(int|long) +\w", _UNDECLARED, "remove `{}`, and write the value as `{}(trunc(...))`"),
    Slip(r"^\s*(double) +\w", _UNDECLARED, "remove `{}`, and write the value as `{}(...)`"),
    Slip(r"^\s*(float|auto|const|let) +\w", _UNDECLARED, "remove `{}`"),
    Slip(r"^\s*(\w+)\([\w, ]*\) *=[^=]", "subscripts go in square brackets", "write `{}[...] =`"),
    Slip(r"\b(AND|OR|NOT)\b", "`{}` is not an operator", "write it in lower case"),
    Slip(rf"\b({_NAMES_IN_PYTHON}|in(?= *\[))\b", "`{}` is a Python keyword", "if it is a name here, rename it"),
    Slip(r"(?<![\w.])(\d+(?:\.\d+)?)(?:[a-df-z]| +(?!and|or)\w+ *[(\[](?!.*=))", "`*` is missing", "write `{} * ...`"),
    Slip(r"([-+*/,]) *$", "the statement stops after `{}`", "finish it; to go on to the next line, use brackets"),
    Slip(r"^\s*for\b[^:]*$", "a `for` line ends with a colon", "add one"),
)

_REDUCE = "a reduction takes one argument, and runs over the indices that are not on the left: `y[m] = sum(x[m, k])`"
_SWAP = "transpose by swapping subscripts, as `y[j, i] = x[i, j]`"
_CAST = "cast with the dtype's name, as `f16(x[i])`; that rounds, so to drop a fraction write `i32(trunc(x[i]))`"
_PADDING = "the padding is the tensor's `outside`"
_ATTENTION = (
    "write it like `p[t, u] = softmax(sum(q[t, e] * k[u, e]) * scale, u); o[t, e] = sum(bf16(p[t, u]) * v[u, e])`"
)

# Other libraries' functions of `x`, or of `a` and `b`, in the compute language.
FORMULAS = {
    name: formula
    for names, formula in {
        "pow power": "a ** b",
        "square": "x ** 2",
        "reciprocal": "(1 / x)",
        "exp10": "10 ** x",
        "log10": "f32(log(f64(x)) / log(10))",
        "ln": "log(x)",
        "cbrt": "(sign(x) * abs(x) ** (1 / 3))",
        "hypot": "sqrt(a ** 2 + b ** 2)",
        "tan": "(sin(x) / cos(x))",
        "sinh": "((expm1(x) - expm1(-x)) / 2)",
        "cosh": "((exp(x) + exp(-x)) / 2)",
        "asin arcsin": "atan2(x, sqrt((1 - x) * (1 + x)))",
        "acos arccos": "atan2(sqrt((1 - x) * (1 + x)), x)",
        "atan arctan": "atan2(x, 1)",
        "arctan2": "atan2(a, b)",
        "atanh arctanh": "((log1p(x) - log1p(-x)) / 2)",
        "rint nearbyint": "round(x)",
        "roundf": "trunc(x + sign(x) * 0.49999997)",
        "fix": "trunc(x)",
        "fabs absolute": "abs(x)",
        "maximum": "max(a, b)",
        "minimum": "min(a, b)",
        "fmax": "where(a != a or b > a, b, a)",
        "fmin": "where(a != a or b < a, b, a)",
        "fmod": "(sign(a) * (abs(a) % abs(b)))",
        "mod remainder": "(a % b)",
        "floor_divide": "(a // b)",
        "isnan": "(x != x)",
        "isinf": "(abs(x) == inf)",
        "isfinite": "(abs(x) < inf)",
        "logical_and": "(a and b)",
        "logical_or": "(a or b)",
        "logical_not": "(not x)",
        "logical_xor": "(bool(a) ^ bool(b))",
        "bitwise_and": "(a & b)",
        "bitwise_or": "(a | b)",
        "bitwise_xor xor": "(a ^ b)",
        "bitwise_not invert": "~x",
        "left_shift": "(a << b)",
        "right_shift": "(a >> b)",
        "swish": "silu(x)",
        "expit": "sigmoid(x)",
        "relu6": "clamp(x, 0, 6)",
        "leaky_relu": "where(x > 0, x, 0.01 * x)",
        "elu": "where(x > 0, x, expm1(x))",
        "softplus": "(relu(x) + log1p(exp(-abs(x))))",
        "logsigmoid log_sigmoid": "(min(x, 0) - log1p(exp(-abs(x))))",
        "hardsigmoid": "(clamp(x + 3, 0, 6) / 6)",
        "hardswish": "(x * clamp(x + 3, 0, 6) / 6)",
        "mish": "(x * tanh(log1p(exp(x))))",
        "clamp_min": "max(a, b)",
        "clamp_max": "min(a, b)",
        "quick_gelu": "(x * sigmoid(1.702 * x))",
    }.items()
    for name in names.split()
}
# And those along the rows of `x`, of which there are M with N elements, or with the integers `ids`.
STATEMENTS = {
    name: statements
    for names, statements in {
        "logsumexp": "top[m] = max(x[m, n]); y[m] = top[m] + log(sum(exp(x[m, n] - top[m])))",
        "log_softmax": "top[m] = max(x[m, j]); y[m, n] = x[m, n] - top[m] - log(sum(exp(x[m, j] - top[m])))",
        "var": "centre[m] = mean(x[m, n]); y[m] = sum((x[m, n] - centre[m]) ** 2) / (N - ddof)",
        "std": "centre[m] = mean(x[m, n]); y[m] = sqrt(sum((x[m, n] - centre[m]) ** 2) / (N - ddof))",
        "norm": "y[m] = sqrt(sum(x[m, n] ** 2))",
        "rms_norm": "y[m, n] = x[m, n] * rsqrt(mean(x[m, j] ** 2) + 1e-6)",
        "layer_norm": "d[m, n] = x[m, n] - mean(x[m, j]); y[m, n] = d[m, n] * rsqrt(mean(d[m, j] ** 2) + 1e-5)",
        "count_nonzero": "y[m] = sum(x[m, n] != 0)",
        "cummax": "y[m, n] = max(where(j <= n, x[m, j], -inf))",
        "sort": "place[m, c] = argtopk(-x[m, n], c); y[m, c] = x[m, place[m, c]]",
        "take index_select embedding": "y[m, n] = x[ids[m], n]",
        "gather take_along_axis": "y[m] = x[m, ids[m]]",
        "scatter index_put index_copy": "y[ids[m], n] = x[m, n]",
        "bincount": "y[b] = 0; y[ids[m]] += 1",
        "one_hot": "y[m, n] = n == ids[m]",
        "tril": "y[m, n] = where(n <= m, x[m, n], 0)",
        "triu": "y[m, n] = where(n >= m, x[m, n], 0)",
        "roll": "y[m, n] = x[m, (n - 1) % N]",
        "flip": "y[m, n] = x[m, N - 1 - n]",
        "cat concat concatenate": "y[m, 0 + n] = x[m, n]; y[m, N + n] = x[m, n]",
    }.items()
    for name in names.split()
}
FOR_DTYPE = {
    "boolean": "use bool",
    "bool_": "use bool",
    "fp8": "use e4m3 or e5m2",
    "fp4": "use e2m1",
    "float4": "use e2m1 for FP4; CUDA's vector is f32, with a last axis of 4",
    "float4_e2m1fn_x2": "use e2m1, with extents that count the elements and not the pairs",
    "mxfp4": "use e2m1, with scales of e8m0",
    "mxfp8": "use e4m3, with scales of e8m0",
    "nvfp4": "use e2m1, with scales of e4m3",
    "nf4": "use u4, as the subscript of a table of the 16 values",
    **dict.fromkeys(["i2", "u2", "u1"], "use u8, and take its fields by shifts and masks"),
    "s4": "use i4",
    "bfloat": "use bf16",
    "tf32": "use f32, with `precision: tf32`",
}
_FOR_FUNCTION = {
    **FOR_DTYPE,
    **{name: f"write `{formula}`" for name, formula in FORMULAS.items()},
    **{name: f"write it like `{statements}`" for name, statements in STATEMENTS.items()},
    **dict.fromkeys(["shape", "size", "len", "numel"], "write the size itself, by its name under `sizes`"),
    **dict.fromkeys(["reshape", "view", "flatten"], "do the arithmetic in the subscripts, as `x[k // N, k % N]`"),
    **dict.fromkeys(["rand", "randn", "dropout"], "give the random numbers as an input"),
    **dict.fromkeys(
        ["conv1d", "conv2d", "conv3d", "convolve"], f"write it like `sum(x[i + r - 1] * w[r])`; {_PADDING}"
    ),
    **dict.fromkeys(["attention", "sdpa", "scaled_dot_product_attention"], _ATTENTION),
    "pad": f"shift the subscript, as `y[i] = x[i - 1]`; {_PADDING}",
    **dict.fromkeys(["matmul", "dot", "mm", "bmm", "einsum", "linear"], _PRODUCT),
    **dict.fromkeys(["transpose", "permute", "T", "t"], _SWAP),
    **dict.fromkeys(["cast", "to", "astype", "int", "long", "short"], _CAST),
    **dict.fromkeys(["sum", "mean"], _REDUCE),
    "amax": "use `max`",
    "amin": "use `min`",
    "any": "reduce truth values with `max`, as `max(x[m, k] != 0)`",
    "all": "reduce truth values with `min`, as `min(x[m, k] != 0)`",
    "clip": "use `clamp`",
    **dict.fromkeys(["select", "masked_fill"], _WHERE),
    **dict.fromkeys(["topk", "top_k", "argsort"], "write `best[m, c] = argtopk(x[m, n], c)`, then `x[m, best[m, c]]`"),
}
# These are no slips of the finger, however like one of ours they look.
_OTHER_FUNCTIONS = re.compile(
    r"a(rc)?(sinh|cosh)|erf(c|cx|c?inv)|[sc]elu|[pr]relu|glu|\w*shrink|hardtanh|(sin|cos)(c|pi|cos)|sign(bit|um)|logb"
    r"|logit|ldexp|frexp|(arg|cum|nan|soft|log_?soft)(max|min|sum|mean|prod)|median|l*round"
)
FOR_ARGUMENTS = {
    **dict.fromkeys(["sum", "mean"], _REDUCE),
    **dict.fromkeys(["max", "min"], "give it one argument to reduce, or two to compare; for more, nest the calls"),
    "clamp": "give it both bounds, with `-inf` or `inf` for none",
    "log": "for another base, divide by its `log`",
}
_FOR_KEYWORD = {
    "approximate": "use `gelu_tanh(x)` for the tanh form, and `gelu(x)` for the other",
    **dict.fromkeys(["largest", "descending"], "the largest come first; for the least, write `argtopk(-x[m, n], c)`"),
    "where": "put the condition in the term, as `sum(where(condition, x[m, k], 0))`",
    **dict.fromkeys(["min", "max", "a_min", "a_max"], "write `clamp(x, low, high)`, with `-inf` or `inf` for no bound"),
}
FOR_OUTSIDE = {
    **dict.fromkeys(["zero", "zeros", "constant"], "write the number, as `outside: 0`"),
    **dict.fromkeys(["edge", "replicate", "nearest", "border"], "use `clamp`"),
    **dict.fromkeys(["circular", "periodic"], "use `wrap`"),
    **dict.fromkeys(["mirror", "reflection"], "use `reflect`, or `symmetric` to repeat the element at the edge"),
    "nan": "write `.nan`",
}
FOR_NAME = {
    **dict.fromkeys(["pi", "m_pi"], "write `pi`"),
    **dict.fromkeys(["inf", "infinity"], "write `inf`"),
    "nan": "write `(0 / 0)`",
    "true": "write `True`",
    "false": "write `False`",
}
FOR_NUMBER_IN_LOGIC = "use `&` or `|` for bits, and `where(condition, a, b)` to choose a value"
_AS_INTEGER = "make it an integer first, as `i64(floor(x))`"
FOR_FLOAT_BITS = {
    **dict.fromkeys(["&", "|"], f"to join conditions, bracket each, as `(a > 0) & (b > 0)`; for bits, {_AS_INTEGER}"),
    "^": f"use ** for a power; for bits, {_AS_INTEGER}",
    "invert": "to negate a condition, bracket it, as `~(a > 0)`",
    "<<": "write `a * exp2(b)`",
    ">>": "write `a / exp2(b)`",
}


def instead_of_function(name: str, known: Collection[str]) -> str:
    for spelling in (name, name.strip("_").removesuffix("f")):  # As CUDA spells those for floats.
        if spelling in _FOR_FUNCTION:
            return _FOR_FUNCTION[spelling]
        if _OTHER_FUNCTIONS.fullmatch(spelling):
            return f"write it in terms of: {', '.join(each for each in known if each not in DTYPES)}"
    return suggest(name, known)


def instead_of_keywords(keywords: Sequence[ast.keyword]) -> str:
    """Empty if none has a fix of its own."""
    return next((_FOR_KEYWORD[each.arg] for each in keywords if each.arg in _FOR_KEYWORD), "")


def instead_of_dtype(name: str) -> str:
    bare = re.sub(r"^_*(nv_)?|_t$", "", name)  # As C++ spells it.
    if found := find_dtype(bare) or find_dtype(re.sub(r"^(u|fp?\d_?)?(e\dm\d)(fnu?)?$", r"\2", bare.lower())):
        return f"write `{found}`"
    return FOR_DTYPE.get(name.lower(), f"use one of: {', '.join(DTYPES)}")


def instead_of_number(number: int | float) -> str:
    """For a literal that is too large."""
    if isinstance(number, float):
        return "use a smaller one, or `inf`; or cast an operand with `f64`, which makes the statement f64"
    if number < 2**64:
        return f"for the i64 with these bits, write `~{2**64 - 1 - number:#x}`; for a float, add `.0`"
    return "for a float, add `.0`"


def instead_of_u64(text: str) -> str:
    return f"to work on all its bits, declare it as i64; or write `i64({text})`, which stops at 2^63 - 1"


def instead_of(node: ast.expr) -> str:
    """The fix for something that is Python, but not part of the compute language."""
    match node:
        case ast.Call(ast.Attribute() as function):
            return instead_of(function)
        case ast.Attribute(_, name) if name in _FOR_FUNCTION or name in FOR_NAME:
            return (_FOR_FUNCTION | FOR_NAME)[name]
        case ast.Attribute(_, "e"):
            return "write `exp(1)`"
        case ast.Attribute(_, name) if name in FUNCTIONS or find_dtype(name):
            return f"there are no modules or methods: write just `{name}`, as in `{name}(...)`"
        case ast.Attribute(_, name):
            return f"there are no modules or methods; {instead_of_function(name, FUNCTIONS)}"
        case ast.Call(ast.Name(), _, keywords) if fix := instead_of_keywords(keywords):
            return fix
        case ast.Call(ast.Name("sum" | "mean" | "max" | "min")) | ast.GeneratorExp() | ast.ListComp():
            return _REDUCE
        case ast.Call(ast.Name()):
            return "give the arguments in order, without names"
        case ast.Call():
            return "to multiply, write `*` before the bracket"
        case ast.Subscript(ast.Attribute() as attribute):
            return instead_of(attribute)
        case ast.Subscript(ast.Subscript()):
            return "put all the subscripts in one pair of brackets, as `x[i, j]`"
        case ast.Subscript():
            return "subscript a name, as `x[i, j]`"
        case ast.IfExp():
            return _WHERE
        case ast.Tuple():
            return "remove the comma; a fraction takes a point, as in 0.5"
        case ast.Constant(str()):
            return "remove the quotes"
        case ast.Constant(value) if value is None or value is ...:
            return "name an index for each axis; a tensor is broadcast along the indices that it lacks"
        case ast.BinOp(_, ast.MatMult()):
            return _PRODUCT
    return "use numbers, tensors, operators and functions"


def instead_of_statement(node: ast.stmt) -> str:
    match node:
        case ast.If():
            return "choose between values with `where(condition, a, b)`, or narrow a loop with `min` and `max`"
        case ast.While():
            return "write a `for` loop over a `range`"
        case ast.Break() | ast.Continue():
            return "a loop runs over its whole range; narrow that, or use `where`"
        case ast.Assign([ast.Subscript() as left]) | ast.AugAssign(ast.Subscript() as left):
            return instead_of(left)
        case ast.Assign([ast.Tuple()], value):
            function = ast.unparse(value.func).split(".")[-1] if isinstance(value, ast.Call) else ""
            return _FOR_FUNCTION.get(function, "give each tensor a statement of its own")
        case ast.Assign([_, _, *_]):
            return "a statement has one `=`; compare with `==`"
        case ast.Expr(ast.UnaryOp()):
            return "if it continues the line above, put brackets around the whole right side"
    return "write it like `y[i] = 2 * x[i]`"
