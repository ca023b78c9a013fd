"""Which of the library's helpers some code names, by its text alone."""

import re

from kernwright.emit.helpers import library
from kernwright.emit.render import render

HEADERS = {"<cstring>": r"\bmemcpy\b", "<initializer_list>": "initializer_list", "<type_traits>": r"std::(?!init)"}


def named_in(code):
    code = re.sub(r'//.*|"[^"\n]*"|#include.*', "", code)
    names = set(re.findall(r"(?<![\w.])(?:[a-z]\w+(?=[(<])|(?<=<)[a-z]\w+|k?[A-Z]\w+)", code)) & library().keys()
    return names | {header for header, pattern in HEADERS.items() if re.search(pattern, code)}


def with_needs(names):
    return {*names, *(each for name in names if name in library() for each in with_needs(library()[name].needs))}


def assert_holds_just_what_it_uses(module):
    rest, held = render(module).cuda, set()
    for name, helper in library().items():
        if helper.code in rest:
            held.add(name)
            rest = rest.replace(helper.code, "")
    held |= {header for header in HEADERS if f"#include {header}" in rest}
    assert held == with_needs(named_in(rest)), module.plans[0].kernel.name
