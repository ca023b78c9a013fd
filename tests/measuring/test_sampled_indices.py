"""A profile runs a few blocks of each launch, so a later one may read what no earlier one has written."""

from kernwright.measuring.profile import profile_modules
from support import kernels, plan_text


def test_an_index_that_no_sampled_block_wrote_stays_inside():
    module = plan_text(
        kernels("""
        k:
          arch: sm_80
          inputs: {x: "f32[67736, 145]"}
          outputs: {y: "f32[67736, 145]"}
          compute: |
            best[m] = argmax(x[m, j])
            y[n, c] = x[n, c] - x[67735 - n, best[67735 - n]]
    """)
    )
    profiles = profile_modules([module], (), {}, lambda share: None)
    assert len(profiles) == 2 and all(each.counters.loads.bytes for each in profiles)
