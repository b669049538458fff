"""The benchmark must do the work that it claims to time."""

import pytest

from benchmarks.product import workloads
from benchmarks.workloads import SHAPES

SHAPE = SHAPES["smoke"]


@pytest.mark.slow
def test_the_workloads_run_at_their_stated_sizes():
    results = {name: build()() for name, build in workloads(SHAPE).items()}
    assert results["xent"]["loss"].size == SHAPE.pairs * SHAPE.length
    assert results["reinforce"]["reward"].size == SHAPE.pairs
    assert results["reinforce_default"]["reward"].size == 8
    assert results["scheduled_sampling"]["gold_probability"].total == 0.75 * SHAPE.pairs
    assert results["wavenet"].shape == (16, 400)
    for name, rows in (("beam", SHAPE.pairs), ("beam_one", 1)):
        assert [len(outputs[0].text.split()) for outputs in results[name]] == [SHAPE.length] * rows
