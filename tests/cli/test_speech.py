import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

import seqlab
from seqlab import UserError


@pytest.fixture(scope="module")
def listener(spoken, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("listener")
    seqlab.train(
        {**spoken, "model.listener": 16, "model.dropout": 0, "data.masks": 0, "train.steps": 400, "workdir": workdir}
    )
    return workdir


def test_it_learns_from_the_sound_and_not_from_the_text_alone(command, listener):
    assert command("evaluate", workdir=listener)[0]["wer"] == 0
    sources, references = zip(*seqlab.load(listener).examples("test"), strict=True)
    shuffled = seqlab.load(listener).decode([*sources[1:], sources[0]])
    assert seqlab.score(shuffled, references, {"metric": "wer"})["wer"] > 50


def test_decode_takes_a_clip_a_folder_or_a_list(command, listener, tmp_path):
    clip, (text,) = max(seqlab.load(listener).examples("test"), key=lambda example: len(example.references[0]))
    samples, rate = soundfile.read(clip)
    soundfile.write(tmp_path / "in  stereo.WAV", np.stack([samples, samples], axis=1), rate)
    soundfile.write(tmp_path / "faster.flac", resample_poly(samples, 44100, rate), 44100)
    (tmp_path / "list.txt").write_text(f"faster.flac\r\n\r\nin  stereo.WAV\r\n{clip}")
    assert command("decode", workdir=listener, input=clip, attention=tmp_path / "pictures")[1] == [text]
    assert [path.name for path in (tmp_path / "pictures").iterdir()] == ["1-source.png"]
    assert command("decode", workdir=listener, input=tmp_path)[1] == [text, text]
    assert command("decode", workdir=listener, input=tmp_path / "list.txt")[1] == [text, "", text, text]
    assert seqlab.load(listener).decode([Path(clip), ""]) == [text, ""]
    assert seqlab.load(listener).decode([""]) == [""]


def test_a_damaged_clip_is_named_before_anything_is_written(spoken, tmp_path):
    data = shutil.copytree(spoken["data.path"], tmp_path / "data")
    (data / "77.wav").write_bytes(b"RIFF")
    with pytest.raises(UserError, match=r"77\.wav"):
        seqlab.train({**spoken, "data.path": data, "workdir": tmp_path / "run"})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model": "gnmt"}, "Choose from transformer, las"),
        ({"task": "g2p", "model": "las"}, "does not suit --model=las"),
        ({"task": "g2p", "model": "transformer", "model.ctc_weight": 1}, "no effect with --task=g2p"),
        ({"model.ctc_weight": 0, "decode.ctc_weight": 0.2}, "no effect with --model=las"),
        ({"task": "g2p", "data.mels": 80}, "not a flag"),
    ],
)
def test_flags_that_do_not_fit(flags, message, tmp_path):
    with pytest.raises(UserError, match=message):
        seqlab.train({"task": "speech", **flags, "workdir": tmp_path})


@pytest.mark.slow
def test_fine_tuning_keeps_the_features_and_may_drop_ctc(listener, tmp_path):
    with pytest.raises(UserError, match=r"--data\.mels=80, but"):
        seqlab.train({"init_from": listener, "data.mels": 80, "workdir": tmp_path})
    flags = {"model.ctc_weight": 0, "train.steps": 0, "devices": 1}
    assert seqlab.train({"init_from": listener, **flags, "workdir": tmp_path})["best_step"] == 0


@pytest.mark.slow
def test_a_transformer_listens_too_and_a_language_model_joins_it(command, spoken, tmp_path):
    run, lm = tmp_path / "run", tmp_path / "lm"
    seqlab.train({**spoken, "model": "transformer", "model.width": 32, "train.steps": 400, "workdir": run})
    for split in ("train", "valid"):
        lines = [example.references[0] for example in seqlab.load(run).examples(split)]
        (tmp_path / f"{split}.txt").write_text("\n".join(lines))
    seqlab.train({"task": "lm", "size": "tiny", "data.path": tmp_path, "data.vocab": run, "workdir": lm, "devices": 1})
    for mode in ("rescore", "fuse"):
        assert command("evaluate", f"--decode.lm_mode={mode}", workdir=run, lm=lm)[0]["wer"] < 20
    command("decode", workdir=run, input=Path(spoken["data.path"]) / "0.wav", attention=tmp_path / "pictures")
    assert len(list((tmp_path / "pictures").iterdir())) == 5
    assert command("diagnose", workdir=run, draws=2)[0]["exposure"]["references"][0] == 8
