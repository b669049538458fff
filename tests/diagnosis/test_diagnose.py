from dataclasses import dataclass
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from seqlab import registry
from seqlab.contracts.batch import PAD
from seqlab.diagnosis.bias import measure_bias
from seqlab.diagnosis.exposure import _unmatched
from seqlab.diagnosis.variance import _spread
from seqlab.losses import baselines
from seqlab.losses.configs import ReinforceConfig
from seqlab.losses.reinforce import Reinforce


class CutAtEos(Reinforce):
    """A common mistake: the choice to stop gets no gradient."""

    def policy_gradient(self, model, state, batch, drawn, prediction, sampled, other_terms):
        return super().policy_gradient(model, state, batch, drawn, prediction, drawn.tokens > PAD + 1, other_terms)


@dataclass(frozen=True)
class CutAtEosConfig(ReinforceConfig):
    estimator = CutAtEos


def test_diagnose_finds_the_bias_in_a_user_s_loss(command, trained, tmp_path):
    result, lines = command("diagnose", workdir=trained, loss=f"{__name__}.CutAtEosConfig", output=tmp_path, draws=4)
    assert result["bias"]["biased"]
    assert any(line.startswith("Bias: FOUND") for line in lines)
    assert result["variance"]["same_batch"]["variance"] > 0
    assert Path(result["plot"]).read_bytes().startswith(b"\x89PNG")
    exposure = result["exposure"]
    assert exposure["teacher_forced"][0] == exposure["free_running"][0]  # the first step has no history to differ in


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["xent", "trainable_greedy", "examples.best_of_n"])
def test_diagnose_runs_on_any_loss(command, trained, tmp_path, loss):
    result, _ = command("diagnose", workdir=trained, loss=loss, output=tmp_path, draws=4)
    assert (result["bias"] is None) == (loss != "xent")
    assert result["variance"]["across_batches"]["variance"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags", "biased"),
    [
        ("xent", {}, False),
        ("reinforce", {}, False),
        ("reinforce", {"baseline": "learned", "entropy_bonus": 0.3, "kl_penalty": 0.3, "xent_weight": 0.1}, False),
        ("reinforce", {"baseline": "self_critical"}, False),
        ("mixer", {"horizon": 2, "delta": 1, "anneal_steps": 9}, False),
        ("raml", {"temperature": 2}, False),
        ("raml", {"sampler": "importance", "scaling": "plain", "samples": 2}, True),
        ("risk", {"alpha": 1}, True),
    ],
)
def test_the_verdicts_are_those_of_theory(name, flags, biased):
    assert measure_bias(registry.find("loss", name)(**flags), step=0, seed=0)["biased"] == biased


@pytest.mark.slow
def test_a_bias_of_one_part_in_eight_is_found(monkeypatch):
    monkeypatch.setattr(baselines, "leave_one_out", lambda returns: returns.mean(axis=1, keepdims=True))
    found = measure_bias(ReinforceConfig(samples=8), step=0, seed=0)
    assert found["biased"]
    assert found["error"] == pytest.approx(1 / 8, abs=0.02)


def test_variance_and_signal():
    gradients = np.random.default_rng(0).normal(1, 2, (10, 7))
    variance = gradients.var(axis=0, ddof=1).sum()
    expected = {"variance": variance, "signal": (gradients.mean(axis=0) ** 2).sum() - variance / 10}
    assert _spread(map(jnp.asarray, gradients)) == pytest.approx(expected, rel=1e-5)


def test_alignment_forgives_a_shift():
    assert _unmatched([5, 6, 7, 8, 1], [5, 7, 8, 1]).tolist() == [False, True, False, False, False]
