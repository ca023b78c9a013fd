"""Declarations are held to the code itself, so that no file lacks a helper or holds a dead one."""

import re

import pytest
import yaml

import random_layouts
import random_parts
import random_pipelines
import random_products
import random_specs
from kernwright.emit.helpers import library
from kernwright.emit.layout import WIDTH, laid_out
from kernwright.emit.render import render
from kernwright.errors import SpecError
from kernwright.selection import load
from support import ROOT, plan_text

HEADERS = {"<cstring>": r"\bmemcpy\b", "<initializer_list>": "initializer_list", "<type_traits>": r"std::(?!init)"}
EXAMPLES = sorted([*ROOT.glob("configs/**/*.yaml"), *ROOT.glob("bench/workloads/*.yaml")])
RANDOM = {
    "move": random_specs.move,
    "elementwise": random_specs.elementwise,
    "product": random_products.contraction,
    "hopper": random_products.for_hopper,
    "crop": lambda seed: random_layouts.crop(seed).kernel,
    "reduction": lambda seed: random_pipelines.reduction(seed).kernel,
    "scan": lambda seed: random_pipelines.scan(seed).kernel,
    "ranking": lambda seed: random_pipelines.ranking(seed).kernel,
    "parts": lambda seed: random_parts.parts(seed).kernel,
    "stencil": lambda seed: random_pipelines.stencil(seed).kernel,
}


def named_in(code):
    code = re.sub(r'//.*|"[^"\n]*"|#include.*', "", code)
    names = set(re.findall(r"(?<![\w.])(?:[a-z]\w+(?=[(<])|(?<=<)[a-z]\w+|k?[A-Z]\w+)", code)) & library().keys()
    return names | {header for header, pattern in HEADERS.items() if re.search(pattern, code)}


def with_needs(names):
    return {*names, *(each for name in names if name in library() for each in with_needs(library()[name].needs))}


def test_each_helper_declares_just_what_it_needs():
    wrong = {name: named_in(code) - {name} ^ set(needs) for name, (code, needs) in library().items()}
    assert {name: difference for name, difference in wrong.items() if difference} == {}


def assert_holds_just_what_it_uses(module):
    rest, held = render(module).cuda, set()
    for name, helper in library().items():
        if helper.code in rest:
            held.add(name)
            rest = rest.replace(helper.code, "")
    held |= {header for header in HEADERS if f"#include {header}" in rest}
    assert held == with_needs(named_in(rest)), module.plans[0].kernel.name


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_holds_just_the_helpers_that_it_uses(path):
    (module,) = load([path])
    for plan in module.plans:
        assert_holds_just_what_it_uses(type(module)(module.spec, (plan,)))


@pytest.mark.parametrize(
    "seeds", [range(12), pytest.param(range(12, 200), marks=pytest.mark.long)], ids=["few", "many"]
)
@pytest.mark.parametrize("kind", RANDOM)
def test_random_kernels_hold_just_the_helpers_that_they_use(kind, seeds):
    refusals = []
    for seed in seeds:
        try:
            module = plan_text(yaml.dump({"kernels": {f"k{seed}": RANDOM[kind](seed)}}, sort_keys=False))
        except SpecError as error:
            refusals.append(str(error))
        else:
            assert_holds_just_what_it_uses(module)
    assert all("cannot use" in each for each in refusals)  # A random pin may not suit its kernel.
    assert len(refusals) <= len(seeds) // 10


def test_a_long_line_is_broken_between_tokens_and_never_in_a_string():
    reason = '"' + "a, b + c " * 8 + '"'
    line = f"  if ({' && '.join(f'size{n} > {n}' for n in range(20))}) return pair({reason}, {reason});  // Why."
    lines = laid_out(f"void f() {{\n\n{line}\n\n}}").splitlines()
    assert max(map(len, lines)) <= WIDTH
    assert lines[1] == "  // Why."
    assert "".join(lines).count(reason) == 2
    assert "" not in lines
