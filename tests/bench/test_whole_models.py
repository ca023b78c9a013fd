"""The benchmark of whole models, as far as it goes with no GPU."""

import pytest
from click.testing import CliRunner

from bench.models import main


@pytest.mark.long
@pytest.mark.parametrize("model, rows", [("llm", 2), ("vision", 1)])
def test_our_logits_agree_with_the_peers_on_random_weights(model, rows):
    result = CliRunner().invoke(main, [model], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert sum(line.startswith(("| Llama", "| ResNet")) for line in result.stdout.splitlines()) >= rows
