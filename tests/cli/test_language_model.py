import json
import math
import random

import pytest

import seqlab
from seqlab import UserError

# Two free choices of two, so 2 bits a line at best.
LINES = [f"{colour} {animal} {animal}" for colour in ("red", "blue") for animal in ("cat", "dog")]


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    (folder / "train.txt").write_text("\n\n".join(random.Random(0).choices(LINES, k=2000)))
    for split in ("valid", "test"):
        (folder / f"{split}.txt").write_text("\n".join(LINES))
    return {"task": "lm", "size": "tiny", "data.path": folder, "train.batch_tokens": 400, "devices": 1}


@pytest.fixture(scope="module")
def lm(settings, trained, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("lm")
    seqlab.train({**settings, "model": "lstm", "data.vocab": trained, "workdir": workdir})
    return workdir


def test_perplexity_and_bits_reach_the_source_s_entropy(command, lm, settings):
    result, _ = command("evaluate", workdir=lm)
    bits = -sum(seqlab.load(lm).log_probs([""] * 4, LINES)) / math.log(2)
    assert 8 <= bits < 8.5
    assert result["perplexity"] == pytest.approx(2 ** (bits / 16))
    assert result["bpc"] == pytest.approx(bits / sum(len(line) + 1 for line in LINES))
    assert command("evaluate", workdir=lm, input=settings["data.path"] / "test.txt")[0]["bpc"] == result["bpc"]
    assert command("compare", lm, lm)[0]["runs"][1]["p_value"] == 1


def test_it_samples_and_continues_prompts(command, lm, tmp_path):
    _, lines = command("sample", "--decode.top_p=0.9", workdir=lm, count=40)
    assert (len(lines), set(lines)) == (40, set(LINES))
    (path,) = command("sample", "--decode.top_p=0.9", workdir=lm, count=40, output=tmp_path)[0]["files"]
    assert (tmp_path / path).read_text().splitlines() == lines
    assert seqlab.load(lm).decode(["red dog", "", "blue cat"], method="beam") == ["red dog dog", "", "blue cat cat"]


def test_rescoring_adds_the_language_model_s_log_probability(lm, trained):
    (plain,) = seqlab.load(trained).search(["dog cat red"], n_best=5)
    (rescored,) = seqlab.load(trained, {"lm": lm}).search(["dog cat red"], n_best=4, lm_weight=5)
    bonus = seqlab.load(lm).log_probs([""] * 5, [output.text for output in plain])
    expected = sorted(((o.score + 5 * b, o.text) for o, b in zip(plain, bonus, strict=True)), reverse=True)[:4]
    assert [o.text for o in rescored] == [text for _, text in expected] != [o.text for o in plain[:4]]
    assert [o.score for o in rescored] == pytest.approx([value for value, _ in expected], abs=1e-3)


def test_fusion_steers_the_search(command, lm, trained, tmp_path):
    (tmp_path / "in").write_text("dog cat red")
    common = {"workdir": trained, "input": tmp_path / "in", "lm": lm, "decode.lm_mode": "fuse"}
    assert command("decode", "--decode.lm_weight=0", **common)[1] == ["red cat dog"]
    assert command("decode", "--decode.lm_weight=20", **common)[1][0] in LINES


@pytest.mark.slow
@pytest.mark.parametrize("model", ["transformer", "bytenet"])
def test_characters_too_and_then_only_for_rescoring(settings, trained, model, tmp_path):
    result = seqlab.train({**settings, "model": model, "data.vocab": "char", "metric": "bpc", "workdir": tmp_path})
    assert 0.16 <= result["bpc"] < 0.5
    assert "encoder" not in seqlab.load(tmp_path).members[0].model.params
    assert seqlab.load(trained, {"lm": tmp_path}).decode(["cat cat red", ""]) == ["red cat cat", ""]
    with pytest.raises(UserError, match="needs this run's vocabulary"):
        seqlab.load(trained, {"lm": tmp_path, "decode.lm_mode": "fuse"})


@pytest.mark.slow
def test_a_sequence_loss_fine_tunes_it(lm, tmp_path):
    seqlab.train({"init_from": lm, "loss": "reinforce", "train.steps": 2, "workdir": tmp_path, "devices": 1})
    assert 0 < json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[1])["reward"] <= 1


def test_mistakes(settings, lm, trained, tmp_path):
    for flags, message in [
        ({"model": "gnmt"}, "Choose from lstm, bytenet, transformer"),
        ({"metric": "bleu"}, "no input for them"),
        ({"loss": "bso", "decode.method": "beam"}, "needs probabilities"),
        ({"model.encoder_layers": 2}, "no effect with --task=lm"),
        ({"init_from": trained}, "another kind of input"),
    ]:
        with pytest.raises(UserError, match=message):
            seqlab.train({**settings, **flags, "workdir": tmp_path})
    for flags, message in [
        ({"lm": trained}, "not a language model"),
        ({"lm": lm, "decode.method": "greedy"}, "needs --decode.method=beam"),
        ({"decode.lm_weight": 1}, "no effect without --lm"),
    ]:
        with pytest.raises(UserError, match=message):
            seqlab.load(trained, flags)
    with pytest.raises(UserError, match="needs an input"):
        seqlab.load(trained).sample(1)
    with pytest.raises(UserError, match="measures a model"):
        seqlab.score(["a"], ["a"], {"metric": "bpc"})
