import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import seqlab
from seqlab import UserError, registry
from seqlab.config.mix import read_mix
from seqlab.config.resolve import resolve
from seqlab.data.vocabulary import Section, Symbols
from seqlab.experiments import controls
from seqlab.report.history import read_history
from seqlab.training.checkpoints import Checkpoints
from seqlab.training.setup import Setup, plan_round, prepare
from tests.clips import save_idx
from tests.tiny import assert_close, flat, keys_for

TREES = ["(S (NP (X red) (X cat)) (VP (X dog)))", "(S (NP (X cat)) (VP (X dog)))", "(NP (X blue) (X cat))"]


@pytest.fixture(scope="module")
def shades(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("shades"), np.random.default_rng(0)
    for index in range(90):
        name, grey = (("pitch black", 0), ("grey", 110), ("white", 220))[index % 3]
        (folder / name).mkdir(exist_ok=True)
        Image.fromarray(random.integers(grey, grey + 30, (8, 8), np.uint8)).save(folder / name / f"{index}.png")
    return folder


@pytest.fixture(scope="module")
def mix(toy, spoken, pictured, shades, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mix")
    for split in ("train", "valid", "test"):
        (folder / f"{split}.trees").write_text("\n".join(TREES * 5))
    text = f'task = "translation"\nmetric = "wer"\ndata.path = "{toy["data.path"]}"\ndata.source = "a"'
    (folder / "mix.toml").write_text(f"""
        [flip]\n{text}\ndata.target = "b"\nweight = 2
        [copy]\n{text}\ndata.target = "a"\nto = "words"
        [parse]\ntask = "parsing"\ndata.path = "."
        [heard]\ntask = "speech"\nto = "words"\ndata.path = "{spoken["data.path"]}"
        data.masks = 0\ntrain.batch_tokens = 100
        [seen]\ntask = "captioning"\nto = "words"\ndata.path = "{pictured["data.path"]}"\nmetric = "wer"
        [category]\ntask = "classification"\ndata.path = "{shades}"\ndata.side = 8
    """)
    flags = {"data.vocab": "word", "train.batch_tokens": 160, "model.width": 32, "model.dropout": 0}
    return {"task": "multitask", "size": "tiny", "data.path": str(folder / "mix.toml"), "devices": 1, **flags}


@given(st.dictionaries(st.sampled_from("abcd"), st.integers(1, 7), min_size=1))
def test_parts_take_turns_by_weight_and_count_their_own_updates(weights):
    setup = Setup(None, None, {}, plan_round(weights), "")
    turns = [setup.turn(step) for step in range(3 * sum(weights.values()))]
    for name, weight in weights.items():
        assert [own for whose, own in turns if whose == name] == list(range(3 * weight))


def test_a_section_has_its_own_ids_and_no_text_for_others():
    section = Section(Symbols("word", ["x", "y"]), offset=4, size=11)
    assert (section.encode(["y ? x"]), len(section.spellings)) == ([[8, 2, 7]], 11)
    assert section.decode([8, 3, 2, 10, 7, 1, 0]) == "y <unk> x"


def parts_of(folder, content, **flags):
    (folder / "mix.toml").write_bytes(content.encode())
    return read_mix(whole := resolve({"task": "multitask", "data.path": str(folder / "mix.toml"), **flags}, {})), whole


def test_a_part_has_its_task_s_defaults_then_its_table_then_changed_flags(tmp_path):
    content = '\ufeff[a]\r\ntask = "captioning"\r\n"data.path" = "x"\r\n[a.decode]\r\nmin_length = 2\r\nmax_length = 8'
    (part,), whole = parts_of(tmp_path, content, **{"decode.max_length": 9})
    own = part.config(whole)
    assert (own.decode.beam_size, own.decode.min_length, own.decode.max_length) == (3, 2, 9)
    assert (own.data.path, part.command, own.choices.reward) == (str(tmp_path / "x"), "a", "cider")
    assert part.config(whole, {"decode.beam_size": 5}).decode.beam_size == 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "does not have any part"),
        ("[a", "as TOML"),
        ('task = "g2p"', "each part is a table"),
        ('["../a"]\ntask = "g2p"', "lower-case letters"),
        ('[a]\ntask = "g2p"\nweight = 0.5', "whole number"),
        ('[a]\ntask = "g2p"\nmodel.width = 8', "cannot be set for one part"),
        ('[a]\ntask = "speech"\ndata.mel = 8', r"\[a\]: --data.mel is not a flag.*data.mels"),
        ('[a]\ntask = "g2p"\nreward = "examples.rewards.right_length"', "import path"),
        ('[a]\ntask = "images"', "does not write text"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        parts_of(tmp_path, content)


@pytest.mark.parametrize("model", ["multimodel", pytest.param("show_attend_tell", marks=pytest.mark.slow)])
def test_classification(command, shades, tmp_path, model):
    flags = {"task": "classification", "model": model, "size": "tiny", "data.side": 8, "train.steps": 200, "devices": 1}
    assert seqlab.train({**flags, "data.path": shades, "workdir": tmp_path})["accuracy"] == 100
    assert command("decode", workdir=tmp_path, input=shades / "pitch black" / "0.png")[1] == ["pitch black"]
    with pytest.raises(SystemExit, match="--to has no effect"):
        command("decode", workdir=tmp_path, to="category")


def test_classes_from_idx_files(tmp_path):
    pictures = np.arange(20 * 4, dtype=np.uint8).reshape(20, 2, 2)
    save_idx(tmp_path / "train-images-idx3-ubyte", pictures)
    config = resolve({"task": "classification", "data.path": str(tmp_path)}, {})
    task = registry.find("task", "classification")()
    with pytest.raises(UserError, match="has no class"):
        task.read(config.data, "valid")
    save_idx(tmp_path / "train-labels-idx1-ubyte", np.arange(20))
    ((path, label),) = task.read(config.data, "valid")
    assert (np.asarray(Image.open(path)).tolist(), label) == (pictures[19].tolist(), ("19",))


@pytest.mark.slow
def test_a_part_trains_its_own_modality_and_command_alone(mix, tmp_path):
    flags = {name: value for name, value in mix.items() if name != "devices"}
    strands = prepare(resolve(flags, {}), tmp_path, jax.devices()[:1]).strands
    for name, net, command in (("flip", None, 0), ("heard", "audio", 1), ("seen", "pictures", 1)):
        _, batches, learner = strands[name]
        estimate = jax.jit(learner.loss.estimate)(learner.model, {}, batches[0], keys_for(batches[0]), jnp.int32(0))
        moved = {path[:2] for path, x in flatten_dict(estimate.gradient).items() if x.any()}
        assert {kind for kind in ("audio", "pictures") if ("encoder", kind) in moved} == {net} - {None}
        assert ("encoder", "Block_0") in moved and ("decoder", "labels") not in moved
        assert np.flatnonzero(estimate.gradient["commands"].any(axis=1)).tolist() == [command]


@pytest.mark.slow
def test_one_checkpoint_learns_every_part_and_a_command_picks_the_output(
    command, mix, spoken, pictured, shades, tmp_path
):
    run = tmp_path / "run"
    shutil.copytree(Path(mix["data.path"]).parent, tmp_path / "data")
    seqlab.train(
        {
            **mix,
            "data.path": tmp_path / "data" / "mix.toml",
            "train.steps": 1750,
            "train.validate_every": 1750,
            "workdir": run,
        }
    )
    assert {"flip/loss", "parse/loss"} <= read_history(run)[0].keys()
    result, lines = command("evaluate", workdir=run)
    assert result["overall"] > 85 and result["category/accuracy"] == result["parse/bracket_f1"] == 100
    assert [line.split()[0] for line in lines][:2] == ["flip/wer", "copy/wer"]
    assert command("evaluate", workdir=run, to="heard")[0]["wer"] == result["heard/wer"]
    report = controls.measure(seqlab.load(run).select("seen"))
    assert report["score"] + 10 < report["control"]
    assert [sum(shares) for shares in report["loads"].values()] == pytest.approx([1, 1])

    shutil.rmtree(tmp_path / "data")  # decoding needs the run alone
    loaded = seqlab.load(run)
    for to, expected in (("flip", "cat red"), ("words", "red cat"), ("parse", "(NP (XX blue) (XX cat))")):
        assert loaded.decode(["blue cat" if to == "parse" else "red cat"], to) == [expected]
    picture, sound = f"{pictured['data.path']}/0.png", f"{spoken['data.path']}/20.wav"
    assert command("decode", workdir=run, to="words", input=picture)[1][0].split()[1:3] == ["is", "above"]
    assert set(command("decode", workdir=run, to="words", input=sound)[1][0].split()) <= {"do", "re", "mi"}
    assert command("decode", workdir=run, to="category", input=shades / "white")[1] == ["white"] * 30
    for flags, message in (
        ({}, "--to is missing. The choices: flip, words, parse, category, copy"),
        ({"to": "flop"}, "has no flop"),
        ({"to": "flip", "input": sound}, "has learned --to=flip from audio"),
    ):
        with pytest.raises(SystemExit, match=message):
            command("decode", workdir=run, **flags)

    facts = run / "vocabulary" / "mix.json"
    facts.write_text(json.dumps(json.loads(facts.read_text())).replace('"parsing"', '"examples.best_of_n"'))
    with pytest.raises(UserError, match="would import"):
        seqlab.load(run)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_a_mix_resumes_exactly_and_takes_a_sequence_level_loss(mix, tmp_path):
    flags = {**mix, "data.parts": "flip,category", "train.precision": "float64", "model.dropout": 0.1}
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    seqlab.train({**flags, "train.steps": 9, "workdir": whole})
    for steps in (4, 9):
        seqlab.train({**flags, "train.steps": steps, "workdir": resumed})
    seqlab.train({**flags, "train.steps": 9, "devices": 2, "workdir": tmp_path / "two"})
    one, again, two = (
        flat(Checkpoints(run).restore_weights(9)["params"]) for run in (whole, resumed, tmp_path / "two")
    )
    assert one.tobytes() == again.tobytes()
    assert_close(two, one, 1e-7)

    tuning = {"init_from": whole, "loss": "reinforce", "data.parts": "flip", "train.steps": 3, "devices": 1}
    assert np.isfinite(seqlab.train({**tuning, "workdir": tmp_path / "tuned"})["loss"])
    assert len(seqlab.compare([whole, tmp_path / "tuned"], {"to": "flip"})) == 2
    with pytest.raises(UserError, match="has no part parse"):
        seqlab.train({**tuning, "data.parts": "parse", "workdir": tmp_path / "other"})


@pytest.mark.slow
def test_lips_and_a_language_model_mix_too(command, toy, mouthed, tmp_path):
    (tmp_path / "mix.toml").write_text(f"""
        [lips]\ntask = "lipreading"\ndata.path = "{mouthed["data.path"]}"
        [text]\ntask = "lm"\ndata.path = "{toy["data.path"]}"\ndata.target = "a"
    """)
    flags = {"task": "multitask", "size": "tiny", "data.vocab": "word", "train.batch_tokens": 160, "devices": 1}
    seqlab.train({**flags, "data.path": tmp_path / "mix.toml", "train.steps": 400, "workdir": tmp_path / "run"})
    last = read_history(tmp_path / "run")[-1]
    assert last["lips/wer"] < 25 and last["text/perplexity"] < 8
    assert len(command("sample", workdir=tmp_path / "run", to="text", count=3)[1]) == 3
    # The whole has no use for a temperature, and the language model none for a beam.
    assert seqlab.load(tmp_path / "run", {"to": "text", "decode.temperature": 0.5}).decode(["red"])[0].startswith("red")
    assert [
        part.config.decode.beam_size for part in seqlab.load(tmp_path / "run", {"decode.beam_size": 2}).parts()
    ] == [2, 2]
    with pytest.raises(UserError, match="no effect"):
        seqlab.load(tmp_path / "run", {"to": "text", "decode.beam_size": 2})
