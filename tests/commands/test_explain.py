"""`explain` shows what runs, on one screen; `--all` shows the rest."""

import json
import re
import subprocess
import sys

import pytest

from kernwright.emit.render import device_functions
from kernwright.planner.overview import SCREEN_LINES, overview
from kernwright.planner.records import record
from kernwright.selection import load
from support import ROOT, kernels, kernwright, plan_one

SPEC = kernels("""
    scaled:
      sizes: {M: {typical: 64}}
      inputs: {x: "bf16[M, 24]"}
      outputs: {y: "bf16[24, M]"}
      compute: y[k, m] = 2 * x[m, k]
    product:
      sizes: {M: {typical: 4096}}
      inputs: {x: "bf16[M, 768]", w: "bf16[3072, 768]"}
      outputs: {y: "bf16[M, 3072]"}
      compute: y[m, n] = gelu(sum(x[m, k] * w[n, k]))
    window:
      inputs: {x: {type: "f32[4096, 512]", outside: 0}, w: "f32[4, 512]"}
      outputs: {y: "f32[4096, 512]"}
      compute: y[t, c] = sum(x[t + r - 3, c] * w[r, c])
    recurrence:
      sizes: {T: {typical: 9}}
      inputs: {a: "f32[4096]", b: "f32[4096]"}
      outputs: {a: "f32[4096]", b: "f32[4096]"}
      compute: |
        for i in range(4096):
            a[i] = a[i] + 1
        for t in range(T):
            for i in range(1, 4096):
                b[i] = a[i - 1]
            for i in range(4095):
                a[i] = b[i + 1] + b[i]
""")


@pytest.fixture
def explained(tmp_path):
    def run(name, *options):
        (tmp_path / "ops.yaml").write_text(SPEC)
        result = kernwright("explain", tmp_path / "ops.yaml", "--kernel", name, *options)
        assert result.exit_code == 0
        return result.stdout

    return run


def test_only_the_variant_that_runs_is_shown_with_the_reason(explained):
    assert re.findall("variant .*", explained("scaled")) == ["variant tuned, when M is a multiple of 8"]
    odd = explained("scaled", "--size", "M=17")
    assert re.findall("variant .*", odd) == ["variant general, as the others need: M is a multiple of 8"]
    assert "step 1: transpose, from x to y" in odd and "worth timing" not in odd


def test_all_gives_every_variant(explained):
    output = explained("scaled", "--size", "M=17", "--all")
    assert "variant tuned, when M is a multiple of 8\n" in output and "worth timing" in output
    assert "variant general, otherwise (runs at these sizes)" in output


def test_a_target_shows_only_its_own_plan(explained):
    def grids(*options):
        return re.findall(r"(on sm_\d+: )?\d+ (blocks|tiles) (?:of|on persistent)", explained("product", *options))

    assert grids() == [("on sm_80: ", "blocks"), ("on sm_90: ", "tiles")]
    assert grids("--arch", "sm_90") == [("", "tiles")]


def test_targets_that_launch_the_same_are_not_told_apart(explained):
    assert "on sm_" not in explained("scaled")


@pytest.mark.parametrize("options", [[], ["--all"]])
def test_a_tensor_has_one_line_however_often_it_is_read(explained, options):
    assert len(re.findall(r"(?m)^ +(\w+, )*w(, \w+)*: ", explained("window", *options))) == 1


def test_steps_that_launch_nothing_are_left_out(explained):
    assert explained("product", "--size", "M=0").splitlines()[2:] == ["  nothing is launched at these sizes"]
    assert re.findall(r"step \d", explained("recurrence", "--size", "T=0")) == ["step 1"]
    output = explained("recurrence")
    assert output.count(", for each t\n") == 2 and "sequential loops: t" in output and "schedule tree" not in output
    assert "schedule tree, as scheduled" in explained("recurrence", "--all")


def launches_shown(lines):
    return sum(bool(re.search(r"blocks? of \d+ threads?(, with|$)", line)) for line in lines)


def test_a_long_kernel_loses_its_reasons_but_no_launch():
    chain = "; ".join(f"t{n + 1}[m, n] = sum(t{n}[m, k] * w[n, k])" for n in range(7))
    plan = plan_one(f"""
        arch: sm_80
        inputs: {{t0: "f32[256, 256]", w: "f32[256, 256]"}}
        outputs: {{{", ".join(f't{n + 1}: "f32[256, 256]"' for n in range(7))}}}
        compute: {chain}
        schedule: {{split_k: 1}}
    """)
    lines = overview(plan, {})
    assert len(lines) <= SCREEN_LINES and launches_shown(lines) == len(plan.launches({})) >= 7 and "--all" in lines[-1]


@pytest.mark.parametrize("name", ["bert_ffn", "models/vit_block"])
def test_each_kernel_of_the_examples_fits_a_screen(name):
    for plan in load([ROOT / f"configs/{name}.yaml"])[0].plans:
        lines = overview(plan, plan.kernel.typical_sizes[-1])
        assert len(lines) <= SCREEN_LINES and launches_shown(lines)


def test_the_json_has_what_the_launches_move_and_multiply(explained, tmp_path):
    explained("product", "--size", "M=513", "--json", tmp_path / "plans.json")
    records = json.loads((tmp_path / "plans.json").read_text())
    assert kernwright("generate", tmp_path / "ops.yaml", "-o", tmp_path).exit_code == 0
    flops, moved = 2 * 513 * 3072 * 768, 2 * (513 * 768 + 3072 * 768 + 513 * 3072)
    assert [each["arch"] for each in records] == ["sm_80", "sm_90"]
    for each, sms in zip(records, (108, 132), strict=True):
        (launch,) = each["launches"]
        assert each["sizes"] == {"M": 513} and each["least"] == {"bytes": moved, "flops": flops}
        assert launch["kind"] == "gemm" and launch["bytes"] == moved and launch["estimated_us"] > 0
        assert f"launch_{launch['symbol']}" in (tmp_path / "ops.cu").read_text()
        assert flops / sms <= launch["busiest_sm"]["flops"] < 2 * flops / sms


def recorded(text):
    plan = plan_one(text)
    return plan, record(plan, {}, plan.kernel.targets[0], device_functions(plan))


def test_the_json_needs_only_python_and_has_each_field(tmp_path):
    (tmp_path / "ops.yaml").write_text(SPEC)
    without_tools = "import shutil, subprocess; shutil.which = subprocess.Popen.__init__ = None"
    program = f"from kernwright.commands import main; {without_tools}; main()"
    arguments = ["explain", "ops.yaml", "--kernel", "scaled", "--arch", "sm_80", "--json", "plans.json"]
    subprocess.run([sys.executable, "-c", program, *arguments], cwd=tmp_path, check=True, capture_output=True)
    (found,) = json.loads((tmp_path / "plans.json").read_text())
    (launch,) = found.pop("launches")
    least = {"bytes": 2 * 2 * 64 * 24, "flops": 0}
    assert found == {"kernel": "scaled", "arch": "sm_80", "sizes": {"M": 64}, "workspace_bytes": 0, "least": least}
    assert {*launch} == {"kind", "symbol", "blocks", "threads", "shared_bytes", "estimated_us", "bytes", "busiest_sm"}


def test_launches_come_in_order_and_their_bytes_include_the_workspace():
    plan, found = recorded("""
        arch: sm_80
        inputs: {x: "f32[256, 256]"}
        outputs: {y: "f32[256]"}
        compute: t[m, n] = sum(x[m, k] * x[n, k]); y[m] = max(t[m, n])
        schedule: {split_k: 1}
    """)
    matrix, vector = 4 * 256 * 256, 4 * 256
    assert (found["workspace_bytes"], found["least"]["bytes"]) == (matrix, matrix + vector)
    assert [(each["kind"], each["bytes"]) for each in found["launches"]] == [
        ("gemm", 2 * matrix),
        ("pipeline", matrix + vector),
    ]
    planned = [(variant.threads, variant.shared_bytes) for _, variant in plan.launches({})]
    assert [(each["threads"], each["shared_bytes"]) for each in found["launches"]] == planned


def test_lengths_count_as_full():
    _, found = recorded("""
        inputs: {q: "f16[128, 64]", k: "f16[256, 64]", v: "f16[256, 64]", length: "i32[1]"}
        outputs: {o: "f16[128, 64]"}
        compute: |
          p[t, u] = softmax(where(u < length[0], sum(q[t, e] * k[u, e]), -inf), u)
          o[t, c] = sum(f16(p[t, u]) * v[u, c])
        schedule: {split_k: 1}
    """)
    assert found["least"] == {"bytes": 2 * 64 * (2 * 128 + 2 * 256) + 4, "flops": 4 * 128 * 256 * 64}
    assert [(each["kind"], each["bytes"]) for each in found["launches"]] == [("attention", found["least"]["bytes"])]


@pytest.mark.parametrize(("tokens", "experts"), [(3, 3), (1024, 8)])
def test_routing_counts_as_even(tokens, experts):
    _, found = recorded(f"""
        inputs: {{x: "f16[{tokens}, 256]", expert: "i32[{tokens}]", w: {{type: "f16[8, 128, 256]", outside: 0}}}}
        outputs: {{h: "f16[{tokens}, 128]"}}
        compute: h[t, f] = sum(x[t, d] * w[expert[t], f, d])
    """)
    moved = tokens * (2 * 256 + 4 + 2 * 128) + experts * 2 * 128 * 256
    assert found["least"] == {"bytes": moved, "flops": 2 * tokens * 128 * 256}


def test_the_busiest_sm_counts_padding_in_flops_and_repeated_loads_in_bytes():
    plan = plan_one("""
        arch: sm_80
        inputs: {x: "bf16[130, 96]", w: "bf16[6400, 96]"}
        outputs: {y: "bf16[130, 6400]"}
        compute: y[m, n] = sum(x[m, k] * w[n, k])
        schedule: {tile: [128, 64, 64], split_k: 1}
    """)
    (launch,) = record(plan, {}, plan.kernel.targets[0], device_functions(plan))["launches"]
    whole, edge = 2 * (96 * (128 + 64) + 128 * 64), 2 * (96 * (2 + 64) + 2 * 64)
    assert launch["blocks"] == 200 and launch["busiest_sm"]["flops"] == 2 * (2 * 128 * 64 * 128)
    assert launch["busiest_sm"]["bytes"] in (2 * whole, whole + edge)


def test_a_range_is_charted_on_one_screen(explained):
    lines = explained("product", "--size", "M=1..8192", "--arch", "sm_90").splitlines()
    rows = [re.fullmatch(r" +(\d+)  (\S.*?) +([\d,.]+) +(\d+)% ?#*", line).groups() for line in lines[2:]]
    assert len(lines) <= SCREEN_LINES and "not timed" in lines[0]
    assert (rows[0][0], rows[-1][0]) == ("1", "8192") and len({tile for _, tile, _, _ in rows}) > 2
    assert all(0 < int(share) <= 100 for *_, share in rows)


@pytest.mark.parametrize(
    ("size", "message"), [("M=9..3", "goes upwards"), ("N=1..3", "no launch-time size"), ("M=1..x", "not like M=17")]
)
def test_a_bad_range_is_refused(tmp_path, size, message):
    (tmp_path / "ops.yaml").write_text(SPEC)
    result = kernwright("explain", tmp_path / "ops.yaml", "--size", size)
    assert result.exit_code == 2 and message in result.output


def test_every_block_of_a_cluster_is_counted(tmp_path):
    text = 'k: {inputs: {x: "f32[4, 131072]"}, outputs: {y: "f32[4]"}, compute: "y[m] = max(x[m, n])"}'
    (spec := tmp_path / "rows.yaml").write_text("arch: sm_90\n" + kernels(text))
    shown = kernwright("explain", spec, "--json", tmp_path / "rows.json").output + kernwright("explain", spec).output
    (launch,) = json.loads((tmp_path / "rows.json").read_text())[0]["launches"]
    assert launch["blocks"] > 4 and f"{launch['blocks']} blocks of" in shown
