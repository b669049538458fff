import jax
import numpy as np
import pytest
import soundfile
from PIL import Image

import seqlab
from seqlab import UserError
from seqlab.contracts.density import nats
from seqlab.experiments import judges
from seqlab.training.checkpoints import Checkpoints
from tests.clips import save_idx
from tests.tiny import assert_close, flat


def stripes(classes, offsets):
    """One bit of entropy for the class, which is the direction, and one for the offset."""
    rows, columns = np.indices((6, 6))
    return 255 * ((np.where(classes[:, None, None], rows, columns) + offsets[:, None, None]) % 2).astype(np.uint8)


@pytest.fixture(scope="module")
def striped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("striped")
    for part, count in (("train", 200), ("t10k", 8)):
        save_idx(folder / f"{part}-images-idx3-ubyte", stripes(np.arange(count) % 2, np.arange(count) // 2))
        save_idx(folder / f"{part}-labels-idx1-ubyte", np.arange(count) % 2)
    return {"task": "images", "size": "tiny", "data.path": str(folder), "train.batch_tokens": 360, "devices": 1}


@pytest.fixture(scope="module")
def run(striped, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    seqlab.train({**striped, "data.condition": "class", "workdir": workdir})
    return workdir


def cells(file, side=6):
    sheet = np.pad(np.asarray(Image.open(file)), (0, 1))
    return sheet.reshape(-1, side + 1, sheet.shape[1] // (side + 1), side + 1).swapaxes(1, 2)[..., :side, :side]


def test_the_likelihood_reaches_the_entropy_of_the_data(command, run):
    result = command("evaluate", workdir=run)[0]
    assert np.log(2) <= result["nats"] < np.log(2) + 0.1
    assert result["bits_per_dim"] == pytest.approx(result["nats"] / 36 / np.log(2))
    assert np.loadtxt(result["hypotheses"]).mean() == pytest.approx(-result["nats"])


def test_a_grid_has_a_row_for_each_class(command, run, tmp_path):
    (file,) = command("sample", "--decode.temperature=0.5", workdir=run, count=4, output=tmp_path)[0]["files"]
    found = cells(file)
    assert found.shape == (2, 4, 6, 6)
    assert (found[0] == found[0, :, :1]).all() and (found[1] == found[1, :, :, :1]).all()


def test_a_picture_is_completed(command, run, tmp_path):
    (picture,) = stripes(np.array([1]), np.array([1]))
    Image.fromarray(picture).convert("RGB").save(tmp_path / "mine.bmp")
    flags = {"input": tmp_path / "mine.bmp", "label": 1, "pixel": "3,2", "count": 2, "output": tmp_path}
    sheet, plot = command("sample", "--decode.temperature=0.5", workdir=run, **flags)[0]["files"]
    ((occluded, *others),) = cells(sheet)
    assert np.array_equal(occluded, np.where(np.arange(6)[:, None] < 3, picture, 128))
    assert np.array_equal(others, [picture] * 3) and Image.open(plot).width > 100
    probabilities = seqlab.load(run).probabilities(picture[None, :, :, None], {"class": 1})[0, :, :, 0, 1]
    assert probabilities[0, 0] == pytest.approx(0.5, abs=0.15) and probabilities[3, 2] < 0.01


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sample", "--label=7"], "knows no class '7'.*It knows 0, 1"),
        (["sample", "--seconds=2"], "--seconds has no effect"),
        (["sample", "--keep=0.2"], "without --input"),
        (["sample", "--pixel=6,0"], "from 0,0 to 5,5"),
        (["sample", "--input=absent.png"], "does not exist"),
        (["sample", "--count=99999999"], "the limit is"),
        (["decode"], "writes no text"),
        (["diagnose"], "is for models of text"),
        (["evaluate", "--metric=bleu"], "does not suit"),
        (["evaluate", "--decode.beam_size=2"], "no effect"),
    ],
)
def test_mistakes_are_named(command, run, words, message):
    with pytest.raises(SystemExit, match=message):
        command(*words, workdir=run)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model": "lstm"}, "Choose from pixelrnn, pixelcnn"),
        ({"loss": "reinforce"}, "needs a stepwise model"),
        ({"data.condition": "speaker"}, "choose from class, embedding"),
        ({"model.kernel": 4}, "must be odd"),
        ({"data.vocab": "char"}, "no effect"),
    ],
)
def test_a_run_that_makes_no_sense_is_refused(striped, tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        seqlab.train({**striped, **flags, "workdir": tmp_path})


@pytest.mark.slow
def test_the_classifier_finds_the_asked_class(run):
    result = judges.classes(seqlab.load(run), each=20)
    assert result["test"] == 100 and result["samples"] > 90


@pytest.mark.slow
def test_runs_compare_and_fine_tune(striped, run, tmp_path):
    seqlab.train({**striped, "model": "pixelrnn", "workdir": tmp_path / "plain"})
    told, plain = seqlab.compare([run, tmp_path / "plain"])
    assert plain["nats"] - told["nats"] == pytest.approx(np.log(2), abs=0.25) and plain["p_value"] < 0.05
    assert seqlab.train({"init_from": run, "train.steps": 2, "devices": 1, "workdir": tmp_path / "more"})["nats"] < 1


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_devices_and_resuming_change_nothing(striped, tmp_path):
    flags = {"task": "video", "data.size": 16, "data.frames": 3, "data.given": 1, "train.batch_tokens": 3 * 3 * 256}
    flags = {**striped, **flags, "model.dropout": 0.1, "train.precision": "float64"}
    seqlab.train({**flags, "train.steps": 4, "workdir": tmp_path / "one"})
    for steps, count in ((2, 2), (4, 4)):
        seqlab.train({**flags, "train.steps": steps, "devices": count, "workdir": tmp_path / "many"})
    assert_close(*(flat(Checkpoints(tmp_path / name).restore_weights(4)["params"]) for name in ("one", "many")))


@pytest.mark.slow
def test_clips_are_continued(command, striped, tmp_path):
    flags = {"task": "video", "data.size": 32, "data.frames": 5, "data.given": 3, "train.batch_tokens": 5120}
    seqlab.train({**striped, **flags, "train.steps": 60, "workdir": tmp_path})
    result, (line,) = command("evaluate", "--data.test_clips=4", workdir=tmp_path)
    assert 0 < result["nats_per_frame_bound"] < result["nats_per_frame"] < 0.1 * 1024 * np.log(2)
    assert (result["examples"], "lower bound" in line) == (4, True)
    sheet, first, _ = command("sample", workdir=tmp_path, count=2)[0]["files"]
    truth = seqlab.load(tmp_path).examples("test").values(np.arange(2), 3)[..., 0]
    assert cells(sheet, 32).shape == (2, 5, 32, 32) and np.array_equal(cells(sheet, 32)[:, :3], truth)
    assert len(np.unique(cells(sheet, 32)[:, 3:])) > 2
    again = command("sample", workdir=tmp_path, count=1, input=first)[0]["files"][0]
    assert np.array_equal(cells(again, 32)[0, :3], truth[0])


@pytest.fixture(scope="module")
def hummed(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("hummed"), np.random.default_rng(0)
    for index in range(40):
        name, pitch = (("low", 100), ("high", 400))[index % 2]
        (folder / name).mkdir(exist_ok=True)
        phases = 2 * np.pi * (pitch * np.arange(random.integers(150, 400)) / 2000 + random.random())
        soundfile.write(
            folder / name / f"{index}.wav", 0.4 * np.sin(phases) + random.normal(0, 0.01, len(phases)), 2000
        )
    flags = {"data.piece": 100, "train.batch_tokens": 1000, "train.steps": 400, "model.width": 16, "model.skip": 32}
    return {"task": "audio", "size": "tiny", "data.path": str(folder), "devices": 1, **flags}


def pitch_of(file):
    samples, rate = soundfile.read(file)
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


@pytest.mark.slow
def test_wavenet_hums_the_asked_pitch(command, hummed, tmp_path):
    seqlab.train({**hummed, "data.condition": "class", "workdir": tmp_path})
    run = seqlab.load(tmp_path)
    assert run.evaluate()["bits_per_sample"] < judges.counts(run)["bits_per_sample"] - 0.5
    high, low = command("sample", workdir=tmp_path, count=2, seconds=0.2)[0]["files"]
    assert "-high-" in high and [pitch_of(high), pitch_of(low)] == pytest.approx([400, 100], abs=25)

    # The pieces' likelihoods add up to that of the whole clip.
    signals, rows = run.examples("test"), np.array([0])
    length = int(signals.frames.lengths[0])
    whole = jax.jit(nats)(
        run.model, signals.source(rows, length), signals.values(rows, length), np.ones((1, length), bool)
    )
    assert run.outputs(signals, run.config)["likelihoods"][0].nats == pytest.approx(float(whole[0]), rel=1e-5)


@pytest.mark.slow
def test_a_vocoder_rebuilds_a_sound(command, hummed, tmp_path):
    seqlab.train({**hummed, "data.condition": "mels", "data.mels": 8, "workdir": tmp_path})
    for name, pitch in (("low/0.wav", 100), ("high/1.wav", 400)):
        given = f"{hummed['data.path']}/{name}"
        (file,) = command("sample", workdir=tmp_path, count=1, input=given)[0]["files"]
        assert (soundfile.info(file).frames, pitch_of(file)) == (
            soundfile.info(given).frames,
            pytest.approx(pitch, abs=25),
        )
    with pytest.raises(SystemExit, match="needs --input"):
        command("sample", workdir=tmp_path)
