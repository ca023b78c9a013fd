"""Mutated specs are planned and rendered, or refused with a place and a fix. Nothing else may happen."""

import ast
import copy
import random
import re
from contextlib import suppress
from functools import cache

import pytest
import yaml

from kernwright.emit.render import render
from kernwright.errors import Faults, SpecError
from kernwright.ir.dtypes import DTYPES
from kernwright.ir.functions import FUNCTIONS
from kernwright.ir.reducers import REDUCTIONS
from kernwright.ir.targets import TARGETS
from kernwright.selection import load
from kernwright.spec.files import read_definitions
from kernwright.spec.model import KernelModel, ScheduleModel, SizeModel, TensorModel, long_form
from kernwright.spec.tuned import TunedFile, tuned_path
from support import CONFIGS, ROOT, plan_text

KEYS = [key for model in (KernelModel, ScheduleModel, SizeModel, TensorModel) for key in model.model_fields]
NUMBERS = [0, 1, 2, 3, 7, 16, 33, 128, 1000, 4097, 2**31 - 1, 2**31, 2**40, 2**62, 2**64, -1]
VALUES = [
    *NUMBERS,
    0.5,
    float("nan"),
    True,
    None,
    "",
    "clamp",
    "wrap",
    "reflect",
    "symmetric",
    "loops",
    "gemm",
    "sm_120",
    "tf32",
    [],
    {},
    [[1]],
]
PIECES = [
    *"\0\t\n\r\f\x1b\"'`#&*!|>%@:,-?[]{}()\\=+/.;_ \xa0\u2028\u202e\ufeff\xe9",
    *["<<: ", "&a ", "*a", "!!str ", "---\n", "? ", "- ", '"\\0"', "//", "**", "->", "...", "1e400", "0x" + "f" * 4000],
    *["sum", "max", "mean", "where", "inf", "for", "in", "range", "not", "lambda", "None", "f64", "u64", "e4m3", "i8"],
]
OUTSIDES = [0, 5, "clamp", "wrap", "reflect", "symmetric"]
DATA = [
    "key[{}]",
    "key[{}]",
    "key[0] + {}",
    "key[key[{}]] // 3",
    "floor({} * 0.3)",
    "{} * key[1]",
    "abs({} - 4)",
    "{} % 3 * 2",
]
BOUNDS = ["{} < key[0]", "key[0] <= {} < key[1]", "{0} < key[{1}]", "abs({0} - {1}) <= 8", "{0} <= {1}", "{} == key[2]"]
TOKEN = re.compile(r"\w+|\S")


@cache
def kernels():
    """Each kernel of the examples, the benchmarks and the manual."""
    texts = [path.read_text() for path in [*CONFIGS, *sorted((ROOT / "bench/workloads").glob("*.yaml"))]]
    for page in sorted((ROOT / "docs").glob("*.md")):
        texts += re.findall(r"(?s)```yaml\n(.*?)```", page.read_text())
    found = [each for text in texts for each in yaml.safe_load(text).get("kernels", {}).values()]
    return [each for each in found if "fingerprint" not in each]


def slots(value):
    """Each container within a value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


def mutate_text(rng, text):
    tokens = list(TOKEN.finditer(text))
    if not tokens:
        return rng.choice(PIECES)
    old, other = rng.choice(tokens), rng.choice(tokens)
    alike = rng.choice([each for each in tokens if each[0].isidentifier() == old[0].isidentifier()])
    number = str(rng.choice(NUMBERS))
    grown = f"{old[0]} {rng.choice(['+', '-', '*', '//', '%'])} {rng.choice([number, alike[0]])}"
    new = rng.choice(
        [alike[0], alike[0], grown, grown, number, "", rng.choice(PIECES), text[old.start() : other.end()]]
    )
    return text[: old.start()] + new + text[old.end() :]


def mutate_structure(rng, kernel):
    container, key = rng.choice([*slots(kernel)] or [(kernel, "compute")])
    donor, its_key = rng.choice([*slots(copy.deepcopy(rng.choice(kernels())))])
    old, choice = container.get(key) if isinstance(container, dict) else container[key], rng.random()
    if choice < 0.6 and isinstance(old, int):
        container[key] = rng.choice([*NUMBERS, old + 1, {"typical": old}])
    elif choice < 0.7 and isinstance(old, str):
        container[key] = mutate_text(rng, old)
    elif choice < 0.9:
        container[key] = copy.deepcopy(rng.choice([donor[its_key], *VALUES]))
    elif choice < 0.95 and isinstance(container, dict):
        container[rng.choice(KEYS)] = copy.deepcopy(rng.choice([donor[its_key], *VALUES]))
    elif old is not None:
        del container[key]


def mutate_meaning(rng, kernel):
    """A change that often leaves the spec sound, and so reaches the planners."""
    texts = [(container, key) for container, key in slots(kernel) if isinstance(container[key], str)]
    words = [word for container, key in texts for word in TOKEN.findall(container[key])]
    classes = [DTYPES, FUNCTIONS, REDUCTIONS, ["+", "-", "*", "/", "%"], [*map(str, NUMBERS)]]
    choice = rng.random()
    if rng.random() < 0.4 and isinstance(kernel.get("compute"), str) and kernel.get("inputs"):
        rng.choice([mutate_subscript, mutate_subscript, mutate_left])(rng, kernel)
    elif rng.random() < 0.15 and isinstance(kernel.get("compute"), str):
        mutate_order(rng, kernel)
    elif choice < 0.3 and kernel.get("sizes"):
        value, other = rng.choices(NUMBERS[:10], k=2)
        given = {"typical": value, rng.choice(["min", "max", "multiple_of"]): rng.choice([value, other])}
        size = rng.choice([value, value, {"typical": value}, {"typical": [value, other]}, given])
        kernel["sizes"][rng.choice(list(kernel["sizes"]))] = size
    elif choice < 0.45:
        kernel["schedule"] = dict([rng.choice(pins(rng, words)), rng.choice(pins(rng, words))][: rng.randint(1, 2)])
    elif choice < 0.5:
        kernel |= rng.choice([{"kind": "loops"}, {"precision": "tf32x3"}, {"arch": rng.sample(list(TARGETS), 2)}])
    elif choice < 0.6 and kernel.get("inputs"):
        name = rng.choice(list(kernel["inputs"]))
        tensor = kernel["inputs"][name] = long_form(kernel["inputs"][name])
        strides = rng.choices(NUMBERS[:10], k=tensor["type"].count(",") + 1)
        tensor |= rng.choice([{"outside": rng.choice(OUTSIDES)}, {"strides": strides}, {"align": 8}])
    elif known := [(word, kin) for word in words for kin in classes if ("1" if word.isdigit() else word) in kin]:
        (old, kin), share = rng.choice(known), rng.choice([0.5, 1])
        new = rng.choice(list(kin))
        for container, key in texts:
            container[key] = TOKEN.sub(lambda w: new if w[0] == old and rng.random() < share else w[0], container[key])


def mutate_subscript(rng, kernel):
    """Takes a subscript of an input through data. Where it was an index, that keeps its extent."""
    name, text = rng.choice(list(kernel["inputs"])), kernel["compute"]
    if not (uses := list(re.finditer(rf"\b{name}\[([^][]+)\]", text))):
        return
    use, tensor = rng.choice(uses), long_form(kernel["inputs"][name])
    parts, extents = use[1].split(","), tensor["type"].partition("[")[2].rstrip("]").split(",")
    axis = rng.randrange(len(parts))
    if parts[axis].strip().isidentifier() and "for " not in text and len(extents) == len(parts):
        kernel["ranges"] = {parts[axis].strip(): extents[axis], **kernel.get("ranges", {})}
    parts[axis] = rng.choice(DATA).format(f"({parts[axis]} + 0)")
    kernel["compute"] = f"{text[: use.start(1)]}{','.join(parts)}{text[use.end(1) :]}"
    key = {"type": f"{rng.choice(['u8', 'i32', 'i64'])}[100]", "outside": rng.choice(OUTSIDES)}
    kernel["inputs"] |= {name: {**tensor, "outside": rng.choice(OUTSIDES)}, "key": key}


def mutate_left(rng, kernel):
    """Makes a statement set a part of its output, scatter or add; and perhaps does so to a declared temporary."""
    name, text = rng.choice([*kernel.get("outputs", ())] or ["missing"]), kernel["compute"]
    if not (uses := list(re.finditer(rf"(?m)^{name}\[([^][]+)\] =(.*)", text))):
        return
    use, tensor = rng.choice(uses), long_form(kernel["outputs"][name])
    parts, extents = use[1].split(","), tensor["type"].partition("[")[2].rstrip("]").split(",")
    axis, whole = rng.randrange(len(parts)), use[0]
    if parts[axis].strip().isidentifier() and len(extents) == len(parts) and rng.random() < 0.8:
        kernel["ranges"] = {parts[axis].strip(): extents[axis], **kernel.get("ranges", {})}
    parts[axis] = rng.choice([*DATA, "0 + {}", "1 + {}", "0", "0"]).format(parts[axis].strip())
    changed = f"{name}[{','.join(parts)}] {rng.choice(['=', '=', '+='])}{use[2]}"
    changed = rng.choice([changed, f"{whole}\n{changed}", f"{name}[{use[1]}] = 0\n{changed}", f"{changed}\n{whole}"])
    if rng.random() < 0.3:
        kernel["temporaries"] = {"held": {"type": tensor["type"], "outside": rng.choice(OUTSIDES)}}
        changed = re.sub(rf"(?m)^{name}\[", "held[", changed) + f"\n{name}[{use[1]}] = held[{use[1]} - 1]"
    kernel["compute"] = text[: use.start()] + changed + text[use.end() :]
    kernel["inputs"] |= {"key": {"type": f"{rng.choice(['u8', 'i32', 'i64'])}[100]", "outside": rng.choice(OUTSIDES)}}


def mutate_order(rng, kernel):
    """Takes a statement's value along one of its indices, or a reduction's place in place of its value."""
    text = kernel["compute"]
    if (calls := list(re.finditer(r"\b(sum|mean|max|min)\(", text))) and rng.random() < 0.3:
        call = rng.choice(calls)
        kernel["compute"] = text[: call.start(1)] + rng.choice(["argmax", "argmin"]) + text[call.end(1) :]
    elif statements := list(re.finditer(r"(?m)\[([^][]+)\] \+?= (.*)$", text)):
        found, form = rng.choice(statements), rng.choice(["cumsum", "softmax", "argtopk"])
        value = f"{form}({found[2]}, {rng.choice(found[1].split(','))})"
        kernel["compute"] = text[: found.start(2)] + value + text[found.end(2) :]


def mutate_length(rng, kernel):
    """Bounds a reduction's term by data or by another index."""
    lines = ast.parse(kernel["compute"])
    calls = [each for each in ast.walk(lines) if isinstance(each, ast.Call) and len(each.args) == 1]
    if calls := [each for each in calls if each.func.id in (*REDUCTIONS, "argmax", "argmin")]:
        call = rng.choice(calls)
        indices = re.findall(r"\b[a-z]\b(?!\[)", term := ast.unparse(call.args[0])) or ["0"]
        bound = rng.choice(BOUNDS).format(*rng.choices(indices, k=2))
        call.args[0] = ast.Name(f"where({bound}, {term}, {rng.choice(['0', '0', '-inf', 'inf'])})")
        kernel["compute"] = ast.unparse(lines)
        kernel["inputs"] |= {"key": {"type": f"{rng.choice(['u8', 'i32', 'i64'])}[100]", "outside": 0}}


def mutate_operand(rng, kernel):
    """Computes a factor in place, or in a temporary whose extents only its reader gives."""
    if uses := list(re.finditer(r"(?<=[(*] )\w+\[([^][]+)\]|(?<=\()\w+\[([^][]+)\]", text := kernel["compute"])):
        use = rng.choice(uses)
        indices = ", ".join(dict.fromkeys(re.findall(r"\b[a-z]\b", use[1] or use[2]))) or "0"
        forms = ["i4({})", "e2m1({})", "bf16(u4({}) * 0.5)", "e8m0(abs({}))", "(i8({}) >> 4 & 15)", "{} * made[%s]"]
        new, first = rng.choice(forms).replace("%s", indices).format(use[0]), indices.split(",")[0]
        table = f"made[{indices}] = exp2({first} // 32 % 2)\n" * ("made" in new)
        kernel["compute"] = table + text[: use.start()] + new + text[use.end() :]


def pins(rng, words):
    numbers = [1, 2, 3, 4, 8, 16, 32, 48, 64, 128, 256, 1024, 2**31]
    indices = rng.choices([word for word in words if len(word) == 1 and word.islower()] or ["i"], k=rng.randint(1, 3))
    return [
        *[(key, rng.choice(numbers)) for key in ("stages", "threads", "warps", "split_k", "cluster")],
        *[(key, rng.random() < 0.5) for key in ("unroll", "separate")],
        *[(key, {index: rng.choice(numbers) for index in indices}) for key in ("tile", "register_tile")],
        *[("tile", rng.choices(numbers, k=count)) for count in (2, 3)],
        ("order", indices),
    ]


def mutate_bytes(rng, data):
    at, length = rng.randrange(len(data) + 1), rng.choice([0, 0, 1, 2, 20])
    new = rng.choice([rng.choice(PIECES).encode(), rng.randbytes(1), data[rng.randrange(at + 1) :][:30], b""])
    return data[:at] + new + data[at + length :]


def mutant(seed):
    rng = random.Random(seed)
    kernel, is_of_bytes = copy.deepcopy(rng.choice(kernels())), seed % 3 == 0
    for _ in range(0 if is_of_bytes else rng.choice([1, 1, 2, 3])):
        (mutate_structure if seed % 3 == 1 else mutate_meaning)(rng, kernel)
    style = rng.choice([None, False])
    data = yaml.safe_dump({"kernels": {"k": kernel}}, sort_keys=False, default_flow_style=style).encode()
    for _ in range(rng.randint(1, 3) if is_of_bytes else 0):
        data = mutate_bytes(rng, data)
    return data


def mixture(seed):
    """One feature on top of another, for one target."""
    rng = random.Random(seed)
    kernel = copy.deepcopy(rng.choice([each for each in kernels() if "compute" in each and each.get("inputs")]))
    for mutate in rng.sample([mutate_length, mutate_operand, mutate_order, mutate_subscript, mutate_left], 2):
        with suppress(SyntaxError):  # An earlier change may have cut a statement of several lines.
            mutate(rng, kernel)
    return yaml.safe_dump(
        {"kernels": {"k": kernel | {"arch": rng.choice(["sm_80", "sm_90"])}}}, sort_keys=False
    ).encode()


def is_taken(seed, make=mutant):
    data = make(seed)
    try:
        return bool(render(plan_text(data)).cuda)
    except SpecError as error:
        assert error.diagnostics, data
        for fault in error.diagnostics:
            assert fault.message and fault.fix and min(fault.place[1:]) >= 1, data
        return False
    except Exception as error:
        error.add_note(f"Seed {seed}:\n{data.decode(errors='replace')}")
        raise


@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 9000), marks=pytest.mark.long)], ids=str)
def test_a_mutated_spec_is_taken_or_refused(seeds):
    assert len(seeds) / 20 < sum(map(is_taken, seeds)) < len(seeds) / 2  # So that both outcomes are exercised.


@pytest.mark.parametrize("seeds", [range(130, 140), pytest.param(range(400), marks=pytest.mark.long)], ids=str)
def test_so_is_a_mixture_of_features(seeds):
    assert len(seeds) / 5 < sum(is_taken(seed, mixture) for seed in seeds) < len(seeds)


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 1500), marks=pytest.mark.long)], ids=str)
def test_a_mutated_tuned_file_gives_at_most_warnings(tmp_path, seeds):
    kernel = {"sizes": {"M": {"typical": 256}}, "inputs": {"x": "f32[M, 256]"}, "perm": [0, 1]}
    (spec := tmp_path / "ops.yml").write_text(yaml.safe_dump({"arch": "sm_80", "kernels": {"k": kernel}}))
    (definition,) = read_definitions(spec, Faults(), ())
    sound = TunedFile(spec).with_entry(definition, TARGETS["sm_80"], {"M": 256}, {"stages": 2, "threads": 64})
    warnings = []
    for rng in map(random.Random, seeds):
        mutate_structure(rng, tuned := yaml.safe_load(sound))
        tuned_path(spec).write_bytes(rng.choice([yaml.safe_dump(tuned).encode(), mutate_bytes(rng, sound)]))
        assert load([spec], warn=warnings.append)[0].plans
        with suppress(SpecError):  # `tune` must be able to add to whatever it can read.
            TunedFile(spec).with_entry(definition, TARGETS["sm_80"], {"M": 256}, {})
    assert len(warnings) > len(seeds) / 2
