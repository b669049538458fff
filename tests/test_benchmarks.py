"""The benchmark must do the work that it claims to time."""

import numpy as np
import pytest

from benchmarks.product import workloads
from benchmarks.workloads import SHAPES
from seqlab.contracts.batch import EOS

SHAPE = SHAPES["smoke"]


@pytest.mark.slow
def test_the_workloads_run_at_their_stated_sizes():
    results = {name: build()() for name, build in workloads(SHAPE).items()}
    assert results["xent"]["loss"].size == SHAPE.pairs * SHAPE.length
    assert results["reinforce"]["reward"].size == SHAPE.pairs
    assert results["wavenet"].shape == (16, 400)
    for name, rows in (("beam", SHAPE.pairs), ("beam_one", 1)):
        assert np.array_equal(results[name].tokens > EOS, np.ones((rows, 1, SHAPE.length)))
