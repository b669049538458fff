import json
from pathlib import Path

import pytest
from PIL import ExifTags, Image

import seqlab
from seqlab import UserError


@pytest.fixture(scope="module")
def captioner(pictured, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("captioner")
    seqlab.train({**pictured, "model.dropout": 0, "model.coverage": 0.01, "workdir": workdir})
    return workdir


def test_it_learns_from_the_picture_and_reads_one_that_exif_rotates(command, captioner, tmp_path):
    assert command("evaluate", workdir=captioner)[0]["bleu"] == pytest.approx(100)
    examples = seqlab.load(captioner).examples("test")
    path, (caption,) = next(e for e in examples if len(set(e.references[0].split())) == 4)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.open(path).rotate(180).save(tmp_path / "photo.jpg", exif=exif, quality=95)
    assert command("decode", workdir=captioner, input=tmp_path / "photo.jpg", attention=tmp_path)[1] == [caption]
    assert Image.open(tmp_path / "1-source.png").width == 6 * 160


@pytest.mark.slow
def test_hard_attention_learns_too(pictured, tmp_path):
    flags = {"loss": "hard_attention", "model.dropout": 0, "model.coverage": 0, "train.steps": 400, "metric": "wer"}
    assert seqlab.train({**pictured, **flags, "workdir": tmp_path})["wer"] < 10
    run, clip = seqlab.load(tmp_path), Path(pictured["data.path"]) / "0.png"
    (output,) = next(run.search([clip]))
    assert run.log_probs([clip], [output.text]) == pytest.approx([output.log_prob], abs=1e-4)


@pytest.mark.slow
def test_self_critical_training_on_cider(captioner, tmp_path):
    flags = {"loss": "reinforce", "loss.baseline": "self_critical", "train.steps": 2, "devices": 1}
    seqlab.train({"init_from": captioner, **flags, "workdir": tmp_path})
    assert 1 < json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[1])["reward"] <= 10


def test_hard_attention_needs_a_model_that_has_it(tmp_path):
    with pytest.raises(UserError, match="which --model=lstm does not have"):
        seqlab.train({"loss": "hard_attention", "workdir": tmp_path})
