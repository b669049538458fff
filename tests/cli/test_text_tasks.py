import json
import random

import numpy as np
import pytest
from nltk import Tree
from PIL import Image

import seqlab
from seqlab.config.schema import DataConfig
from seqlab.contracts.task import Example
from seqlab.data.tasks.summarization import Summarization
from seqlab.report.attention import save_attention


@pytest.fixture(scope="module")
def parser(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("trees"), random.Random(0)

    def noun():
        return generator.choice(["(NP (PRP it))", "(NP-1 (DT the) (NN cat))", "(NP (DT a) (JJ big) (NN dog))"])

    for split, count in (("train", 300), ("valid", 8), ("test", 8)):
        found = (f"( (S {noun()}\n  (VP (VBD saw) {noun()})\n  (. .)) )\n" for _ in range(count))
        (folder / f"{split}.trees").write_text("".join(found))
    settings = {"task": "parsing", "size": "tiny", "model.hidden": 32, "train.batch_tokens": 300, "devices": 1}
    seqlab.train({**settings, "data.path": folder, "workdir": folder / "run"})
    return folder / "run"


def test_a_parser_learns_and_prints_trees_over_any_words(command, parser, tmp_path):
    assert command("evaluate", workdir=parser)[0]["bracket_f1"] == 100
    (tmp_path / "in").write_text("it saw the cat .\n\nf(x) saw saw ☃ it it a ( big\n")
    _, (seen, blank, odd) = command("decode", workdir=parser, input=tmp_path / "in")
    assert (seen, blank) == ("(S (NP (XX it)) (VP (XX saw) (NP (XX the) (XX cat))) (XX .))", "")
    assert " ".join(Tree.fromstring(odd).leaves()) == "f-LRB-x-RRB- saw saw ☃ it it a -LRB- big"


def test_an_output_that_is_cut_is_still_a_tree(parser):
    (text,) = seqlab.load(parser).decode(["it saw the cat ."], max_length=4)
    assert text == "(S (NP (XX it)) (XX saw) (XX the) (XX cat) (XX .))"


def test_new_references_may_be_a_treebank(command, parser, tmp_path):
    (tmp_path / "in").write_text("".join(f"{example.source}\n" for example in seqlab.load(parser).examples("test")))
    result, _ = command("evaluate", workdir=parser, input=tmp_path / "in", references=parser.parent / "test.trees")
    assert (result["bracket_f1"], result["examples"]) == (100, 8)


@pytest.mark.slow
def test_reinforce_optimises_bracket_f1(parser, tmp_path):
    seqlab.train({"init_from": parser, "loss": "reinforce", "train.steps": 2, "workdir": tmp_path, "devices": 1})
    assert 0.5 < json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[1])["reward"] <= 1


def test_summaries_come_from_files_or_from_a_data_set_laid_out_as_gigaword_is(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    class SeqlabHeadlines(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = tfds.features.FeaturesDict({"document": tfds.features.Text(), "summary": tfds.features.Text()})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, dl_manager):
            return {"validation": self._generate_examples()}

        def _generate_examples(self):
            yield 0, {"document": "a long story", "summary": "story"}

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    (tmp_path / "valid.src").write_text("a long story")
    (tmp_path / "valid.tgt").write_text("story")
    for path in (str(tmp_path), "tfds:seqlab_headlines"):
        assert list(Summarization().read(DataConfig(path), "valid")) == [Example("a long story", ("story",))]


def test_attention_is_labelled_and_sums_to_one(trained):
    ((weights, queries, keys),) = seqlab.load(trained).attention("red cat dog", "dog cat red").values()
    assert (queries, keys) == (["dog", "cat", "red", "<end>"], ["red", "cat", "dog", "<end>"])
    np.testing.assert_allclose(weights.sum(axis=-1), np.ones((1, 1, 4)), atol=1e-5)


@pytest.mark.slow
def test_decode_draws_every_layer_of_a_transformer(command, toy, tmp_path):
    seqlab.train({**toy, "train.steps": 1, "workdir": tmp_path / "run"})
    (tmp_path / "in").write_text("\nred cat\n")
    command("decode", workdir=tmp_path / "run", input=tmp_path / "in", force=tmp_path / "in", attention=tmp_path / "a")
    layers = [f"2-{kind}-layer{layer}.png" for kind in ("decoder", "source") for layer in (1, 2)]
    assert {path.name for path in (tmp_path / "a").iterdir()} == {"2-encoder.png", *layers}
    weights, _, keys = seqlab.load(tmp_path / "run").attention("red", "cat dog")["decoder"]
    assert keys == ["<start>", "cat", "dog"]
    np.testing.assert_array_equal(weights > 0, np.broadcast_to(np.tri(3), (2, 2, 3, 3)))


def test_labels_stay_text_and_huge_pictures_are_left_out(tmp_path, capsys):
    labels = [r"$\frac$", "$a_$"]
    maps = {"source": (np.eye(2)[None, None], labels, labels), "encoder": (None, ["a"] * 151, labels)}
    save_attention(maps, tmp_path, "1")
    assert [Image.open(path).format for path in tmp_path.iterdir()] == ["PNG"]
    assert "more than 150 tokens" in capsys.readouterr().err
