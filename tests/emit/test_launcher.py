import re
import subprocess

import pytest

from kernwright.emit.render import render
from kernwright.errors import KernwrightError
from kernwright.toolchain.compiling import compile_cuda
from kernwright.toolchain.nvcc import find_nvcc
from support import ROOT, Built, kernels, kernwright, plan_text

SPEC = kernels("""
    add:
      sizes: {N: {typical: 64, min: 0, max: 4096, multiple_of: 4}}
      inputs: {x: "f32[N]", other: "f32[N]"}
      outputs: {y: "f32[N]"}
      compute: y[i] = x[i] + other[N - 1 - i]
    turn:
      sizes: {N: {typical: 64}}
      inputs: {x: "f32[N, N]"}
      outputs: {x: "f32[N, N]"}
      compute: x[i, j] = x[j, i]
    accumulate:
      inputs: {a: "f32[8]", copy: "f32[8]"}
      outputs: {copy: "f32[8]"}
      compute: copy[i] = f32(copy[i] * a[i]) - 1
      schedule: {stages: 2}
    relu:
      sizes: {EOF: {typical: 8}}
      inputs: {int: "f16[EOF]", stream: f32, workspace: "f16[EOF]", row: "f16[EOF]", _X: "f16[EOF]", int_: i64}
      outputs: {args: "f16[EOF]"}
      compute: args[e] = relu(int[e] * stream + workspace[e] + row[e] + _X[e] + int_)
""")
BUILT = Built(SPEC)


def test_names_that_c_reserves_are_respelled():
    ones = [1.0] * 5
    assert BUILT.run("relu", int=ones, stream=2, workspace=ones, row=ones, _X=ones, int_=3).tolist() == [8] * 5
    BUILT.assert_compiles_cleanly()


def test_no_helper_has_a_name_that_a_tensor_could_take():
    helpers = "".join(path.read_text() for path in (ROOT / "templates").rglob("*.cuh"))
    assert re.findall(r"\w+_(?:tile|at|in|out|inside|value|span|impl)\b", helpers) == []


def test_a_cast_keeps_a_product_from_fusing_with_a_sum():
    assert "mul.rn.f32" in BUILT.compiled.ptx.split("accumulate_impl", 1)[1].split("ret;")[0]


PROGRAM = r"""
#include <stdio.h>
#include "first.h"
#include "second.h"
int main(void) {
  int status = add(NULL, NULL, NULL, 64, NULL, NULL);
  printf("%d|%s|%d|%d", status, add_refusal(NULL, NULL, NULL, 64, NULL, NULL), (int)turn_workspace_bytes(3),
         copy(NULL, NULL, 0, NULL, NULL));
  return 0;
}
"""


def test_a_c99_program_links_two_built_libraries(tmp_path):
    (tmp_path / "first.yaml").write_text(SPEC)
    (tmp_path / "second.yaml").write_text(kernels('copy: {sizes: {N: {typical: 8}}, inputs: {x: "u8[N]"}, perm: [0]}'))
    (tmp_path / "main.c").write_text(PROGRAM)
    assert kernwright("build", *tmp_path.glob("*.yaml"), "-o", tmp_path, "--arch", "sm_80").exit_code == 0
    strictly = ["gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "main.c"]
    subprocess.run(
        [*strictly, "-L.", "-lfirst", "-lsecond", "-Wl,-rpath,$ORIGIN", "-o", "shared"], cwd=tmp_path, check=True
    )
    subprocess.run([*strictly, "-c"], cwd=tmp_path, check=True)
    find_nvcc().run("main.o", "libfirst.a", "libsecond.a", "-o", "static", folder=tmp_path)
    for program in ("shared", "static"):
        assert subprocess.check_output(tmp_path / program) == b"1|x is null or not 16-byte aligned|48|0"


PRODUCT = kernels("""
    product:
      inputs: {a: "f16[32, 32]", b: "f16[32, 32]"}
      outputs: {c: "bf16[32, 32]"}
      compute: c[m, n] = relu(sum(a[m, k] * b[n, k]))
""")
OLD = "-gencode=arch=compute_75,code=sm_75"


def test_a_build_wholly_below_sm_80_fails_with_a_clear_message():
    with pytest.raises(KernwrightError, match="need sm_80 or later"):
        compile_cuda("old", render(plan_text(PRODUCT)).cuda, [OLD])


def test_an_older_target_may_be_listed_and_there_the_kernel_traps():
    flags = [OLD, "-gencode=arch=compute_86,code=sm_86", "-D__CUDA_NO_HALF_CONVERSIONS__", "-Xcompiler=-Wall,-Wextra"]
    compiled = compile_cuda("mixed", render(plan_text(PRODUCT)).cuda, flags)
    assert compiled.warnings == []
    assert "trap;" in compiled.ptx and "mma.sync" not in compiled.ptx


def test_a_ranking_compiles_for_an_older_target_too():
    spec = kernels("""
        best:
          inputs: {x: "f64[4, 32]"}
          outputs: {y: "i32[4, 2]"}
          compute: y[t, c] = argtopk(x[t, e], c)
    """)
    compiled = compile_cuda("mixed", render(plan_text(spec)).cuda, [OLD, "-gencode=arch=compute_86,code=sm_86"])
    assert "trap;" in compiled.ptx and "redux" not in compiled.ptx


def test_a_file_name_stays_inside_its_comment(tmp_path):
    spec = tmp_path / "é $(x) *\\\n#error {{ 7 * 7 }}.yaml"
    spec.write_text(PRODUCT)
    assert kernwright("build", spec, "-o", tmp_path, "--arch", "sm_80").exit_code == 0
    assert "from é $(x) *%5C%0A#error {{ 7 * 7 }}.yaml" in spec.with_suffix(".h").read_text()
