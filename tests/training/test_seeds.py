"""Seeds that train together are the same as seeds that train apart."""

import numpy as np
import pytest

from seqlab import UserError, load, train
from seqlab.report.history import read_history
from seqlab.training.checkpoints import Checkpoints
from tests.tiny import flat


def assert_same(together, apart):
    np.testing.assert_allclose(*(flat(Checkpoints(run).weights("last")[1]) for run in (together, apart)), atol=1e-9)
    for ours, theirs in zip(read_history(together), read_history(apart), strict=True):
        assert ours | {"tokens_per_second": 0} == pytest.approx(theirs | {"tokens_per_second": 0})


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "devices"), [("xent", 2), ("reinforce", 1)])
def test_each_seed_matches_its_own_run(toy, tmp_path, float64, loss, devices):
    settings = {**toy, "model": "lstm", "loss": loss, "train.precision": "float64", "train.log_every": 2}
    settings |= {"train.steps": 8, "train.validate_every": 4, "train.buckets": 2}
    together = {**settings, "workdir": tmp_path / "all", "devices": devices}
    # The first is ahead, as after a kill between two saves.
    train({**together, "seeds": [3], "train.steps": 4})
    results = train({**together, "seeds": "3,0,7"})["runs"]
    for seed, result in zip((3, 0, 7), results, strict=True):
        assert result == pytest.approx(train({**settings, "seed": seed, "workdir": tmp_path / str(seed)}))
        assert_same(tmp_path / "all" / f"seed-{seed}", tmp_path / str(seed))
    assert len({result["loss"] for result in results}) == 3
    assert load(tmp_path / "all" / "seed-7").config.choices.seed == 7
    with pytest.raises(UserError, match=r"--task is translation for .*seed-0 but g2p for .*seed-1"):
        train({"workdir": tmp_path / "all", "seeds": "0,1"})
    with pytest.raises(UserError, match="Name them with --seeds"):
        train(together)


def test_mistakes_with_seeds_leave_nothing(trained, tmp_path):
    for flags, message in (
        ({"seed": 1}, "no effect"),
        ({"seeds": "1,x"}, "x"),
        ({"workdir": trained}, "a run already"),
    ):
        with pytest.raises(UserError, match=message):
            train({"workdir": tmp_path, "seeds": "0,1", **flags})
    assert not list(tmp_path.iterdir())
