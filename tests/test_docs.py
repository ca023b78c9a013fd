"""Follows each page of the manual as a reader would, block by block, in a folder of its own.

| block | what is done with it |
|---|---|
| any whose first line is a comment that names a file | It is saved under that name, for later commands. |
| `yaml` | It is generated and checked, unless the page shows an error in it. |
| `sh` | Each line is run, and must succeed. |
| `console` | Each `$` line is run, and must print the lines below it, where `...` stands for any text. |
| `python` | It is run, after the page's earlier ones. |
| `c` | It is compiled as the body of a function, against the README's kernel. |

The quick tests run only those commands that need no compiler. Those that need a GPU, and those that set the checkout
itself up, only have their options read.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest

from kernwright.emit.render import render
from kernwright.toolchain.nvcc import find_nvcc
from support import ROOT, kernwright, plan_text

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
FENCE = re.compile(r"(?ms)^( *)```(\w*)\n(.*?)^\1```")
QUICK = re.compile(r"(kernwright (init|generate|explain|schema)|cat|sed) ")
NEEDS_A_GPU = re.compile(r"kernwright (tune|bench) ")


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file(self):
        named = re.match(r"(?:#|//) (\S+\.\w+|Makefile)\n", self.text)
        return named and Path(named[1])


def blocks(name):
    return [Block(language, text) for _, language, text in FENCE.findall(PAGES[name].read_text()) if language]


SPECS = {
    f"{name}-{number}": block.text
    for name, page in PAGES.items()
    for number, block in enumerate(blocks(name), 1)
    if block.language == "yaml"
    and "\nformat: " not in block.text
    and not re.search(rf"(?m)^{block.file}:\d+:\d+: error", page.read_text())
}


class Reader:
    """It starts beside copies of the checkout's examples, and of the starter's spec as ops.yaml. It sees no GPU."""

    def __init__(self, folder, monkeypatch, compiles):
        self._compiles, self._names = compiles, {}
        for name in ("configs", "generated", "examples"):
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("build"))
        shutil.copy(ROOT / "cli/kernwright/starter/kernels.yaml", folder / "ops.yaml")
        monkeypatch.chdir(folder)
        nvcc = find_nvcc().path
        monkeypatch.setenv("PATH", os.pathsep.join([f"{sys.prefix}/bin", os.environ["PATH"], str(nvcc.parent)]))
        monkeypatch.setenv("LIBRARY_PATH", str(nvcc.parents[1] / "lib"), prepend=os.pathsep)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        for name in ("MAKEFLAGS", "MAKELEVEL"):
            monkeypatch.delenv(name, raising=False)

    def follow(self, block):
        if block.file:
            block.file.write_text(block.text)
        elif block.language != "yaml":
            getattr(self, block.language)(block.text)

    def sh(self, text):
        for command in re.split(r"\n| && ", text.strip()):
            self._command(command, "...")

    def console(self, text):
        for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text):
            self._command(command, shown)

    def python(self, text):
        code = compile(text, "the page", "exec")
        if "import torch" in text and self._compiles:
            pytest.importorskip("torch", reason="needs PyTorch")
        if self._compiles:
            exec(code, self._names)

    def c(self, text):
        body = re.sub(r"#include .*", "", text)
        arguments = "const void *x, const void *w, const void *bias, void *y, int64_t M, struct CUstream_st *stream"
        includes = ['#include "bert_ffn.h"', *re.findall(r"#include .*", text)]
        source = "\n".join([*includes, f"void example({arguments}) {{", body, "}"])
        command = ["gcc", "-std=c99", "-pedantic", "-Werror", "-fsyntax-only", "-Igenerated", "-xc", "-"]
        subprocess.run(command, input=source, text=True, check=True)

    def _command(self, command, shown):
        program, *words = shlex.split(command, comments=True)
        if program == "cd":
            os.chdir(*words)
        elif program == "pip":
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            assert words in [["install", "."], *(["install", f".[{extra}]"] for extra in extras)]
        elif program == "make" and "-C" not in words and not Path("Makefile").exists():
            self._make_in_the_checkout(words)
        elif program == "python" and re.match(r"-m bench\.|tools/|examples/", " ".join(words)):
            if self._compiles:  # These take minutes, or a GPU.
                subprocess.check_output([sys.executable, *words, "--help"], cwd=ROOT)
        elif QUICK.match(command) or (self._compiles and not NEEDS_A_GPU.match(command)):
            done = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            assert done.returncode == (2 if ": error: " in shown else 0), f"{command}\n{done.stdout}"
            assert matches(shown, done.stdout), f"{command} printed:\n{done.stdout}"
        elif program == "kernwright":
            assert kernwright(*words, "--help").exit_code == 0, command

    def _make_in_the_checkout(self, words):
        """Its goals exist, and the benchmarks that they would run take their flags."""
        recipes = subprocess.check_output(["make", "--dry-run", "-C", ROOT, *words], text=True)
        for command in re.findall(r"-m bench\..*", recipes) if self._compiles else ():
            subprocess.check_output([sys.executable, *shlex.split(command), "--help"], cwd=ROOT)


def matches(shown, printed):
    def pattern(line):
        return r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r" *\n"

    return bool(re.fullmatch("".join(map(pattern, shown.splitlines())), printed))


@pytest.mark.parametrize("compiles", [False, pytest.param(True, marks=pytest.mark.long)], ids=["quickly", "in full"])
@pytest.mark.parametrize("name", [name for name in PAGES if {each.language for each in blocks(name)} - {"yaml"}])
def test_a_reader_can_follow_the_page(name, compiles, tmp_path, monkeypatch):
    reader = Reader(tmp_path, monkeypatch, compiles)
    for block in blocks(name):
        reader.follow(block)


def test_shown_output_must_be_the_real_one():
    assert matches("a ... d\n...\nf\n", "a b c d\ne\nf\n")
    assert not any(matches(shown, "a\nb\n") for shown in ("a\n", "b\n...\n", "...\nc\n", "a...b\n", ""))


@pytest.mark.parametrize("name", SPECS)
def test_each_spec_generates(name):
    assert "__global__" in render(plan_text(SPECS[name])).cuda


@pytest.mark.long
@pytest.mark.parametrize("name", SPECS)
def test_each_spec_passes_its_check(name, tmp_path):
    (tmp_path / "spec.yaml").write_text(SPECS[name])
    result = kernwright("check", tmp_path / "spec.yaml", "--device", "cpu")
    assert result.exit_code == 0, result.output


def test_the_readme_shows_the_committed_kernel():
    declaration = re.search(r"(?s)// y\[.*?_bytes\(int64_t M\);", render(plan_text(SPECS["README.md-1"])).header)[0]
    assert declaration in (ROOT / "generated/bert_ffn.h").read_text()


@pytest.mark.parametrize("name", PAGES)
def test_each_link_leads_to_a_file_and_a_heading(name):
    def prose(path):
        return FENCE.sub("", path.read_text())

    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(PAGES[name])):
        target = PAGES[name].parent / (path or name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target))
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], path
