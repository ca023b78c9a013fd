"""The peers of workloads with several products. What is written for JAX means the same to NumPy."""

import numpy as np
import pytest

from bench.report.stepped_peers import source_for
from bench.report.workloads import read_workloads
from support import kernels, small_integers

SPEC = kernels("""
    projections:
      inputs: {x: "f64[16, 24]", a: "f64[32, 24]", b: "f64[12, 24]"}
      outputs: {y: "f64[16, 32]", z: "f64[16, 12]"}
      compute: |
        y[t, n] = sum(x[t, d] * a[n, d])
        z[t, g] = 2 * sum(x[t, d] * b[g, d])
    chain:
      inputs: {a: "f64[40, 48]", b: "f64[48, 56]", c: "f64[56, 16]"}
      outputs: {y: "f64[40, 16]"}
      compute: y[i, l] = sum(a[i, j] * b[j, k] * c[k, l])
""")
MEANINGS = {"projections": lambda x, a, b: [x @ a.T, 2 * x @ b.T], "chain": lambda a, b, c: [a @ b @ c]}


@pytest.mark.parametrize("name", MEANINGS)
def test_each_product_is_a_matmul(tmp_path, name):
    (path := tmp_path / "ops.yaml").write_text(SPEC)
    source, names = source_for(read_workloads([path])[name], {}, "jax"), {"jnp": np}
    assert source.text.count("matmul") == 2
    exec(source.text, names)
    values = [small_integers(*tensor.shape_at({})) for tensor in source.inputs]
    for found, wanted in zip(names["peer"](*map(np.ravel, values)), MEANINGS[name](*values), strict=True):
        np.testing.assert_array_equal(found, wanted.ravel())
