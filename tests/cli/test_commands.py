import io
import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

import seqlab
from seqlab import cli, registry

LINES = ["red cat dog", "", "grün blue", "dog"]
REVERSED = ["dog cat red", "", "blue grün", "dog"]


@pytest.fixture
def files(tmp_path):
    for name, lines in (("in.txt", LINES), ("out.txt", REVERSED)):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
    return tmp_path / "in.txt", tmp_path / "out.txt"


@pytest.mark.parametrize("words", [["list"], ["train", "--loss=mixer", "--help"], ["--help"]])
def test_help_and_list_do_not_import_jax(words):
    check = "import sys, seqlab.cli; seqlab.cli.main(); sys.exit('jax' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", check, *words], capture_output=True, text=True, check=True)
    assert {"list": "transformer", "train": "--loss.anneal_steps=", "--help": "diagnose"}[words[0]] in done.stdout


def test_every_listed_component_exists(command):
    listed, _ = command("list")
    assert listed.keys() == {"tasks", "models", "losses", "rewards", "metrics", "tables"}
    for flag, names in registry.BY_FLAG.items():
        assert all(callable(registry.find(flag, name)) for name in names)


@pytest.mark.parametrize("method", ["beam", "greedy", "mbr", "npad"])
def test_decode_writes_a_line_for_each_line(command, trained, files, method):
    assert command("decode", f"--decode.method={method}", workdir=trained, input=files[0])[1] == REVERSED


def test_decode_reads_stdin_and_survives_unknown_words(command, trained, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("red dog\r\n☃ [bold]\n".encode())))
    result, lines = command("decode", workdir=trained)
    assert (result["lines"], len(lines), lines[0]) == (2, 2, "dog red")


def test_decoding_reads_only_a_little_ahead(trained):
    lines = iter(["red"] * 10_000)
    assert next(seqlab.load(trained).search(lines, batch_size=2))[0].text == "red"
    assert len(list(lines)) > 9000


def test_output_is_utf8_in_any_locale(trained, files, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding="ascii", write_through=True))
    cli.main(["decode", f"--workdir={trained}", f"--input={files[0]}", f"--references={files[1]}"])
    assert "blue grün".encode() in written.getvalue()


def test_batch_size_changes_no_sample_but_the_seed_does(trained):
    options, lines = {"method": "sample", "temperature": 2}, ["red cat dog"] * 5
    samples = seqlab.load(trained).decode(lines, **options)
    assert len(set(samples)) > 1
    assert seqlab.load(trained).decode(lines, batch_size=2, **options) == samples
    assert seqlab.load(trained, {"seed": 1}).decode(lines, **options) != samples


def test_n_best_lists_tables_and_forced_outputs_agree(command, trained, files):
    common = {"workdir": trained, "input": files[0]}
    _, listed = command("decode", "--decode.n_best=2", "--decode.length_penalty=0", **common)
    _, forced = command("decode", force=files[1], **common)
    _, table = command("decode", "--decode.n_best=2", references=files[1], **common)
    assert listed[0].split("\t") == ["1", "1", forced[0], "dog cat red"]
    assert listed[1].startswith("1\t2\t")
    rows = [line.split() for line in table]
    assert ["1", "dog", "cat", "red", f"{float(forced[0]):.2f}", "0.00"] in rows
    assert float(next(row for row in rows if row[:1] == ["2"])[-1]) > 0


def test_evaluate_saves_hypotheses_that_score_the_same(command, trained, toy, files, tmp_path):
    result, _ = command("evaluate", workdir=trained, split="test", output=tmp_path / "test.txt")
    references = Path(toy["data.path"]) / "test.b"
    scored, _ = command("score", metric="wer,bleu", hypotheses=tmp_path / "test.txt", references=references)
    assert scored.items() <= result.items()
    assert result["bleu"] > 50
    result, _ = command("evaluate", workdir=trained, input=files[0], references=files[1], output=tmp_path / "new.txt")
    assert (result["wer"], result["examples"]) == (0, 4)


def test_fine_tune_compare_and_ensemble(command, trained, files, tmp_path):
    result, _ = command("train", "--train.steps=3", init_from=trained, loss="bso", workdir=tmp_path / "bso", devices=1)
    assert (result["step"], type(result["loss"])) == (3, float)
    result, lines = command("compare", trained, tmp_path / "bso", checkpoint="last")
    assert [row["step"] for row in result["runs"]] == [500, 3]
    assert 0 < result["runs"][1]["p_value"] <= 1
    assert "length ratio" in lines[0]
    assert command("decode", workdir=trained, ensemble=trained, input=files[0])[1] == REVERSED
    with pytest.raises(SystemExit, match="needs probabilities"):
        command("decode", workdir=trained, ensemble=tmp_path / "bso", checkpoint="last", input=files[0])


@pytest.mark.slow
def test_a_constraint_holds_in_training_and_in_decoding(command, toy, files, tmp_path):
    flags = ["--decode.constraint=permutation", "--train.steps=2"]
    command("train", *flags, model="lstm", loss="bso", workdir=tmp_path / "run", **toy)
    assert '"gold_forbidden": 0.0' in (tmp_path / "run" / "metrics.jsonl").read_text()
    _, lines = command("decode", workdir=tmp_path / "run", input=files[0])
    assert [sorted(line.split()) for line in lines] == [sorted(line.split()) for line in LINES]


@pytest.mark.slow
def test_a_reward_on_strings_trains_as_the_same_one_on_the_device_does(command, trained, tmp_path):
    def loss(reward, devices):
        flags = ["--train.steps=4", "--loss.temperature=3", f"--reward=examples.rewards.{reward}", "--loss=reinforce"]
        return command("train", *flags, init_from=trained, workdir=tmp_path / reward, devices=devices)[0]["loss"]

    assert loss("right_length_of_text", devices=2) == pytest.approx(loss("right_length", devices=1))
    assert json.loads((tmp_path / "right_length" / "metrics.jsonl").read_text().splitlines()[1])["reward"] < 0


def test_the_example_model_loss_and_text_reward(command, toy, files, tmp_path):
    model = "examples.pooling_model"
    flags = ["--model.window=5", "--train.steps=30", "--train.warmup_steps=5", "--train.learning_rate=3e-3"]
    first, _ = command("train", *flags, model=model, workdir=tmp_path / "a", **toy)
    assert first["loss"] < math.log(8)  # better than guessing
    plugins = {"model": model, "loss": "examples.best_of_n", "reward": "examples.rewards.right_length_of_text"}
    flags = ["--train.steps=30", "--train.learning_rate=1e-3", "--train.log_every=10", "--train.batch_tokens=160"]
    flags += ["--loss.temperature=1", "--loss.samples=3"]
    command("train", *flags, init_from=tmp_path / "a", workdir=tmp_path / "b", devices=1, **plugins)
    rows = map(json.loads, (tmp_path / "b" / "metrics.jsonl").read_text().splitlines())
    rewards = [row["reward"] for row in rows if "reward" in row]
    assert rewards[0] < rewards[-1] <= 0
    del plugins["reward"]
    assert len(command("decode", workdir=tmp_path / "b", input=files[0], **plugins)[1]) == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--train.step=5"], "--train.step is not a flag .* Did you mean --train.steps"),
        (["--train.steps=many"], "expected a whole number"),
        (["--train.learning_rate=nan"], "expected a number"),
        (["--model.dropout=1"], "must be below 1"),
        (["--loss=mixr"], "Did you mean mixer"),
        (["--loss=no_such_package.loss"], "cannot be imported"),
        (["--loss.samples=4"], "not a flag of --loss=xent"),
        (["--reward=bleu"], "no effect with --loss=xent"),
        (["--decode.top_k=3"], "no effect with --decode.method=beam"),
        (["--decode.n_best=9"], "cannot exceed"),
        (["--model.heads=3"], "multiple of --model.heads"),
        (["--data.target=fr"], r"train\.fr is missing"),
        (["--data.max_length=2", "--data.vocab=char"], "Every training pair"),
        (["--devices=64"], "JAX has 4"),
        (["--init_from=nowhere"], "not a run"),
        (["--loss=trainable_greedy"], "needs a trained one"),
        (["--loss=reinforce", "--loss.samples=1"], "2 or more"),
        (["--loss=reinforce", "--loss.kl_penalty=1"], "needs --init_from"),
        (["--loss=bso", "--decode.method=sample"], "raw scores"),
        (["--loss.r_drop=5", "--model.dropout=0"], "two dropout masks"),
        (["stray"], "did not expect 'stray'"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(toy, tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message) as caught:
        cli.main(["train", *(f"--{k}={v}" for k, v in toy.items()), f"--workdir={tmp_path / 'run'}", *flags])
    assert "\n" not in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_an_overlong_line_is_refused_by_number(trained):
    with pytest.raises(seqlab.UserError, match="Line 2 has 2,001 tokens"):
        seqlab.load(trained).decode(["dog", "dog " * 2000])
