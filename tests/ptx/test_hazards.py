"""Each kernel has one fault, on the line marked `// here`, and a twin that differs only in being right."""

import re

import numpy as np
import pytest

from kernwright.ptx.counters import Counters
from kernwright.ptx.faults import KernelFault
from support import Bare

COPY = "__pipeline_memcpy_async((int *)&words[t], &data[t], 4);"
# In each body, `A~B~ stands for A in the faulty kernel and for B in its twin.
FAULTS = {
    "read after write": (
        "shared-memory race",
        "words[t] = t;\n`~__syncthreads();~\ndata[g] = words[63 - t];  // here",
    ),
    "write after read": (
        "shared-memory race",
        "words[t] = t; __syncthreads(); data[g] = words[63 - t];\n`~__syncthreads();~\nwords[t] = 0;  // here",
    ),
    "two writes at once": ("shared-memory race", "words[`t / 2~t~] = t;  // here"),
    "within a warp": ("shared-memory race", "words[t] = t;\n`~__syncwarp();~\ndata[g] = words[t ^ 1];  // here"),
    "a warp barrier across warps": (
        "shared-memory race",
        "words[t] = t;\n`__syncwarp();~__syncthreads();~\ndata[g] = words[t ^ 32];  // here",
    ),
    "a single byte": (
        "shared-memory race",
        "bytes[t] = t;\ndata[g] = bytes[`t == 9 ? 10 : t~t~];  // here",
    ),
    "one of several readers writes": (
        "shared-memory race",
        "words[t] = t; __syncthreads(); data[g] = words[t & 32];\n`~__syncwarp();~\n"
        "if (t == 31) words[0] = 1;  // here",
    ),
    "uninitialised": (
        "uninitialised read",
        "if (t < `63~64~) words[t] = t;\n__syncthreads();\ndata[g] = words[63 - t];  // here",
    ),
    "no wait": (
        "read before its wait",
        f"{COPY} __pipeline_commit();\n__pipeline_wait_prior(`1~0~);\ndata[256 + g] = words[t];  // here\n"
        "__pipeline_wait_prior(0);",
    ),
    "no commit": (
        "read before its wait",
        f"{COPY} `~__pipeline_commit();~ __pipeline_wait_prior(0);\ndata[256 + g] = words[t];  // here",
    ),
    "a wait after the barrier": (
        "shared-memory race",
        f"{COPY} __pipeline_commit();\n`__syncthreads(); __pipeline_wait_prior(0);~"
        "__pipeline_wait_prior(0); __syncthreads();~\ndata[256 + g] = words[63 - t];  // here",
    ),
    "reuse in flight": (
        "copy in flight at reuse",
        f"{COPY} __pipeline_commit(); `~__pipeline_wait_prior(0);~\nwords[t] = 1;  // here",
    ),
    "exit in flight": ("copy in flight at exit", f"{COPY}  // here\n__pipeline_commit(); `~__pipeline_wait_prior(0);~"),
    "divergent barrier": (
        "divergent barrier",
        "if (`t < 32~blockIdx.x~) { words[t] = 1;\n__syncthreads();  // here\ndata[g] = 1; }\n__syncthreads();",
    ),
    "divergent shuffle": (
        "divergent warp",
        "if (t < `16~32~)\ndata[g] = __shfl_xor_sync(0xffffffff, t, 1);  // here\n__syncthreads();",
    ),
    "a shuffle from outside its mask": (
        "divergent warp",
        "if (t < 16)\ndata[g] = __shfl_xor_sync(0xffff, t, `16~8~);  // here\n__syncthreads();",
    ),
    "deadlock": ("deadlock", "while (((volatile int *)data)[t] `==~!=~ 0) {}  // here"),
    "two blocks write": ("race between blocks", "data[`t~g~] = t;  // here"),
    "a block reads another's": (
        "race between blocks",
        "data[g] = t; __syncthreads();\ndata[256 + g] = data[g ^ `64~1~];  // here",
    ),
    "a block overwrites what another read": (
        "race between blocks",
        "const int seen = data[g ^ `64~1~]; __syncthreads();\ndata[g] = seen;  // here",
    ),
    "threads of a block in global memory": (
        "global-memory race",
        "data[g] = t; `~__syncthreads();~\ndata[256 + g] = ((volatile int *)data)[g ^ 1];  // here",
    ),
    "an atomic and a store": (
        "race between blocks",
        "if (g == 0) `data[0] = 1~atomicExch(data, 1)~;\nif (g > 63) atomicAdd(data, 1);  // here",
    ),
    "a load among atomics": (
        "global-memory race",
        "atomicMax(&data[blockIdx.x], t); `~__syncthreads();~\n"
        "data[256 + g] = ((volatile int *)data)[blockIdx.x];  // here",
    ),
    "an atomic after another block's load": (
        "race between blocks",
        "data[256 + g] = data[`0~1~]; __syncthreads();\nif (g == 0) atomicAdd(data, 1);  // here",
    ),
    "too narrow a scope": ("race between blocks", "atomicAdd_block(&data[`0~blockIdx.x~], t);  // here"),
    "atomics before the zeroing": (
        "shared-memory race",
        "words[t] = 0; `~__syncthreads();~\natomicAdd((int *)&words[t % 3], 1);  // here",
    ),
    "a count read early": (
        "shared-memory race",
        "words[t] = 0; __syncthreads(); atomicAdd((int *)&words[t % 3], 1); `__syncwarp();~__syncthreads();~\n"
        "data[g] = words[t];  // here",
    ),
    "a count never zeroed": (
        "uninitialised read",
        "if (t < `2~3~) words[t] = 0;\n__syncthreads();\natomicAdd((int *)&words[t % 3], 1);  // here",
    ),
    "a lock never released": ("deadlock", "if (t == 0) while (atomicCAS(&data[g], `1~0~, 2) != `1~0~) {}  // here"),
    "a vote with too few lanes": (
        "divergent warp",
        "if (t < 16)\ndata[g] = __ballot_sync(`0x1ffff~0xffff~, t & 1);  // here\n__syncthreads();",
    ),
    "past the end": ("out of bounds", "data[g + `385~384~] = t;  // here"),
    "before the start": ("out of bounds", "data[g - `1~0~] = t;  // here"),
    "past shared memory": ("out of bounds", "words[t + `1~0~] = t;  // here"),
    "misaligned": ("misaligned access", "*(long long *)&data[2 * g + `1~0~] = t;  // here"),
}
COUNTED = {
    "neighbours": "words[t] = data[g];",
    "atomics": "words[t] = 0; __syncthreads(); atomicAdd((int *)&words[t / 2], 1); atomicAdd(&data[t / 4], 1);",
    "strided": "bytes[t % 2 * 128 + t / 2] = data[g * 4];",
}
LAUNCHES = """
__global__ __launch_bounds__(128) void idle() {}
extern "C" int launch(long x, long y, long threads, long shared, long allowance) {
  if (allowance && cudaFuncSetAttribute(idle, cudaFuncAttributeMaxDynamicSharedMemorySize, allowance)) return -1;
  idle<<<dim3(x, y), threads, shared>>>();
  return cudaGetLastError();
}
"""


def symbol(name):
    return re.sub(r"\W", "_", name)


def kernel(name, body):
    return f"""
__global__ void {name}_kernel(int *data) {{
  extern __shared__ volatile int words[];
  [[maybe_unused]] volatile char *bytes = (volatile char *)words;
  [[maybe_unused]] const int t = threadIdx.x, g = blockIdx.x * 64 + t;
{body}
}}
extern "C" int {name}(int *data) {{ {name}_kernel<<<2, 64, 256>>>(data); return 0; }}
"""


SOURCE = "#include <cuda_pipeline_primitives.h>\n" + LAUNCHES
for name, (_, body) in FAULTS.items():
    for side, suffix in ((r"\1", "wrong"), (r"\2", "right")):
        SOURCE += kernel(f"{symbol(name)}_{suffix}", re.sub(r"`([^~]*)~([^~]*)~", side, body))
SOURCE += "".join(kernel(name, body) for name, body in COUNTED.items())
BARE = Bare(SOURCE)


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_named_with_its_line_and_thread_and_its_twin_passes(name):
    assert BARE.call(f"{symbol(name)}_right", np.zeros(512, np.int32)) == 0
    with pytest.raises(KernelFault) as raised:
        BARE.call(f"{symbol(name)}_wrong", np.zeros(512, np.int32))
    fault = raised.value
    assert fault.kind == FAULTS[name][0]
    assert re.search(r"thread \d+ of block \d", fault.detail)
    lines = [SOURCE.split("\n")[int(number) - 1] for number in re.findall(r"bare.cu:(\d+)", str(fault))]
    assert any("// here" in line for line in lines), str(fault)


@pytest.mark.parametrize(
    ("arguments", "refusal"),
    [
        ((1, 1, 128, 48 * 1024, 0), ""),
        ((0, 1, 32, 0, 0), "a grid cannot be"),
        ((1, 65536, 32, 0, 0), "a grid cannot be"),
        ((1, 1, 129, 0, 0), "allows 128 threads"),
        ((1, 1, 32, 48 * 1024 + 1, 0), "allowance of 49152"),
        ((1, 1, 32, 163 * 1024, 163 * 1024), ""),
        ((1, 1, 32, 100_001, 100_000), "allowance of 100000"),
    ],
)
def test_a_launch_that_the_runtime_would_refuse(arguments, refusal):
    bare = Bare(LAUNCHES + f"// The allowance lasts, so this has a library of its own: {arguments[-1]}")
    assert bool(bare.call("launch", *arguments)) == bool(refusal)
    assert refusal in bare.recording.refusal


def test_more_shared_memory_than_the_chip_has():
    assert BARE.call("launch", 1, 1, 32, 0, 163 * 1024 + 1) == -1


@pytest.mark.parametrize(("name", "sectors", "lines", "wavefronts"), [("neighbours", 16, 4, 4), ("strided", 64, 16, 8)])
def test_counts_of_four_warps(name, sectors, lines, wavefronts):
    counters = Counters()
    BARE.call(name, np.zeros(512, np.int32), observers=[counters])
    assert vars(counters.loads) == {"accesses": 128, "bytes": 512, "sectors": sectors, "lines": lines}
    assert (counters.wavefronts, counters.ideal_wavefronts) == (wavefronts, 4)


def test_atomics_are_counted_apart():
    counters = Counters()
    BARE.call("atomics", np.zeros(512, np.int32), observers=[counters])
    assert vars(counters.atomics) == {"accesses": 128, "bytes": 512, "sectors": 4, "lines": 4}
    assert (counters.shared_atomics, counters.stores.bytes, counters.wavefronts) == (128, 0, 4)
