"""Declarations are held to the code itself, so that no file lacks a helper or holds a dead one."""

import pytest
import yaml

import random_layouts
import random_parts
import random_pipelines
import random_products
import random_specs
from helper_use import assert_holds_just_what_it_uses, named_in
from kernwright.emit.helpers import library
from kernwright.emit.layout import WIDTH, laid_out
from kernwright.errors import SpecError
from support import plan_text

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


def test_each_helper_declares_just_what_it_needs():
    wrong = {name: named_in(code) - {name} ^ set(needs) for name, (code, needs) in library().items()}
    assert {name: difference for name, difference in wrong.items() if difference} == {}


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 200), marks=pytest.mark.long)], ids=["few", "many"])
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
