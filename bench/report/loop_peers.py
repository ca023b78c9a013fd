"""The peers of the loop nests, in PyTorch's own operators."""

# Eager PyTorch writes out every term, so this takes as many rows at once as leave those under 2 GB.
_SHORTEST_STEP = "e = torch.cat([(rows[:, :, None] + d).amin(1) for rows in d.split(100)])"
_TRIANGLE = "c = torch.where(torch.ones_like(c, dtype=torch.bool).tril(), c.addmm(a, a.T, beta=beta, alpha=alpha), c)"

EAGER = {
    "three_statements": """
for i in range(100):
    A[i : i + 100] += 1
A[:100] += 2
""",
    "lower_triangle_update": _TRIANGLE,
    "lower_triangle_update_untiled": _TRIANGLE,
    "shortest_step": _SHORTEST_STEP,
    "shortest_step_untiled": _SHORTEST_STEP,
    "relax": """
for old, new in [(u, v), (v, u)] * T:
    new[1:-1, 1:-1] = 0.2 * (old[1:-1, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:] + old[:-2, 1:-1] + old[2:, 1:-1])
""",
    "running_sum": "x = x.cumsum(0)",
}
