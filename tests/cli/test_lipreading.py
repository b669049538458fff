import shutil

import pytest

import seqlab
from seqlab import UserError


@pytest.mark.slow
def test_lipnet_learns_and_decodes_a_clip(command, mouthed, tmp_path):
    result = seqlab.train({**mouthed, "model": "lipnet", "model.dropout": 0, "train.steps": 300, "workdir": tmp_path})
    run = seqlab.load(tmp_path)
    clip, (text,) = run.examples("test")[0]
    assert (result["wer"], run.config.choices.loss) == (0, "ctc")
    assert command("decode", workdir=tmp_path, input=shutil.copy(clip, tmp_path / "clip.mp4"))[1] == [text]
    with pytest.raises(UserError, match="needs a stepwise model"):
        seqlab.train({"init_from": tmp_path, "loss": "reinforce", "workdir": tmp_path / "more"})
    with pytest.raises(SystemExit, match="no effect"):
        command("evaluate", "--data.snr=0", workdir=tmp_path)


@pytest.mark.slow
def test_wlas_reads_either_stream_or_both(command, mouthed, tmp_path):
    run = tmp_path / "run"
    seqlab.train({**mouthed, "model.dropout": 0, "train.steps": 400, "data.curriculum": 50, "workdir": run})
    for streams in ("lips", "audio", "both"):
        assert command("evaluate", f"--data.streams={streams}", workdir=run, split="train")[0]["wer"] < 10
    assert command("evaluate", "--data.streams=audio", "--data.snr=-40", workdir=run, split="train")[0]["wer"] > 20
    command("decode", workdir=run, input=seqlab.load(run).examples("test")[0].source, attention=tmp_path / "pictures")
    assert {path.name for path in (tmp_path / "pictures").iterdir()} == {"1-lips.png", "1-sound.png"}
