"""The report's whole models, as far as they go with no GPU."""

import pytest

from bench.report import model_runs
from bench.report.models import MODELS
from bench.report.page import EAGER, OUR_MODEL

pytestmark = pytest.mark.long


@pytest.mark.parametrize("name", ["Llama 3 8B in bf16", "Llama 3 8B in int4", "ResNet-18 B=1"])
@pytest.mark.parametrize("subject", [OUR_MODEL, EAGER])
def test_our_logits_agree_with_the_peers_and_only_a_gpu_gives_a_time(name, subject):
    record = model_runs.run(MODELS[name], subject)
    assert bool(record["seconds"]) == model_runs.installed("torch").cuda.is_available()


def test_int4_is_not_timed_beside_other_weights(monkeypatch):
    monkeypatch.setattr(model_runs, "_round_to_int4", lambda theirs: None)
    with pytest.raises(ValueError, match="our logits are off"):
        model_runs.run(MODELS["Llama 3 8B in int4"], OUR_MODEL)
