import itertools
import json
import shutil

import numpy as np
import pytest
import sacrebleu

from seqlab import UserError, score
from seqlab.config.schema import ScoreConfig
from seqlab.metrics.scoring import create_metric, paired_p_value, randomisation_test

HYPOTHESIS, REFERENCE = "the cat on the mat", "the cat sat on the mat"


def needs_meteor():
    pytest.importorskip("pycocoevalcap")
    if not shutil.which("java"):
        pytest.skip("METEOR needs Java")


def test_known_values():
    found = score([HYPOTHESIS], [REFERENCE], {"metric": "wer,cer,rouge1,rouge2,rougeL,exact,bleu1"})
    expected = {"wer": 1 / 6, "cer": 4 / 22, "rouge1": 10 / 11, "rouge2": 2 / 3, "rougeL": 10 / 11, "exact": 0}
    assert {name: found[name] / 100 for name in expected} == pytest.approx(expected)
    assert found["bleu1_length_ratio"] == pytest.approx(5 / 6)


def test_bleu_and_chrf_are_sacrebleu_s_with_any_number_of_references():
    hypotheses, references = [HYPOTHESIS, "A dog, barking."], [[REFERENCE, "a cat on the mat"], ["A dog, running."]]
    streams = [[REFERENCE, "A dog, running."], ["a cat on the mat", None]]
    found = score(hypotheses, references, {"metric": "bleu,chrf"})
    assert found["bleu"] == sacrebleu.corpus_bleu(hypotheses, streams).score > 0
    assert found["chrf"] == sacrebleu.corpus_chrf(hypotheses, streams).score
    assert "case:mixed" in found["bleu_signature"]


def test_error_rates_pool_edits_against_the_closest_reference():
    assert score(["A B", "C", ""], [["A X Y", "A B"], ["C D D D"], ["E"]], {"metric": "per"})["per"] == pytest.approx(
        400 / 7
    )


def test_rouge_refuses_text_that_its_tokenizer_would_drop():
    text = ["кошка сидит дома"]
    with pytest.raises(UserError, match=r"score\.tokenize"):
        score(text, text, {"metric": "rouge2"})
    assert score(text, text, {"metric": "rouge2", "score.tokenize": "intl"})["rouge2"] == 100


def test_what_meteor_lacks_is_named(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: object())
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(UserError, match="Java"):
        create_metric("meteor", ScoreConfig())
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UserError, match="pip install pycocoevalcap"):
        create_metric("meteor", ScoreConfig())


def test_the_p_value_is_that_of_the_exact_permutation_test():
    first, second = list("aabbbbbbab"), list("aaaaaabbba")
    gains = [(y == "a") - (x == "a") for x, y in zip(first, second, strict=True)]
    flips = [sum(s * g for s, g in zip(signs, gains, strict=True)) for signs in itertools.product((1, -1), repeat=10)]
    exact = sum(abs(flip) >= abs(sum(gains)) for flip in flips) / len(flips)
    metric = create_metric("exact", ScoreConfig())
    assert paired_p_value(metric, first, second, [["a"]] * 10) == pytest.approx(exact, abs=0.015)
    assert paired_p_value(metric, first, first, [["a"]] * 10) == 1


def test_over_several_seeds_the_p_value_is_that_of_every_swap_of_whole_sentences():
    right = np.random.default_rng(1).random((2, 3, 9)) < np.array([0.4, 0.7])[:, None, None]  # system, seed, sentence
    gains = np.diff(right.sum(axis=1), axis=0)[0]
    exact = np.mean([abs(gains @ signs) >= abs(gains.sum()) for signs in itertools.product((1, -1), repeat=9)])
    assert 0.01 < exact < 0.9
    statistics = np.stack([right, np.ones_like(right)], axis=-1)
    assert randomisation_test(create_metric("exact", ScoreConfig()), *statistics) == pytest.approx(exact, abs=0.015)


@pytest.mark.parametrize("system", ["uedin-nmt", "online-F"])
def test_wmt17_scores_are_reproduced(corpora, command, system):
    folder = corpora("conformance_wmt17_en_de")
    found, lines = command("score", metric="bleu", hypotheses=folder / f"{system}.de", references=folder / "ref.de")
    expected = json.loads((folder / "expected.json").read_text())[system]
    assert round(found["bleu"], 2) == expected["published"]["bleu_mteval_v13a"]
    assert "length ratio" in lines[0] and "tok:13a" in lines[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["toy", "flickr"])
def test_caption_scores_are_reproduced(corpora, command, name):
    needs_meteor()
    folder = corpora("conformance_captions")
    names = {"bleu1": "Bleu_1", "bleu2": "Bleu_2", "bleu3": "Bleu_3", "bleu": "Bleu_4"}
    names |= {"meteor": "METEOR", "rouge_coco": "ROUGE_L", "cider": "CIDEr"}
    files = {
        "hypotheses": folder / f"{name}.hyp",
        "references": ",".join(map(str, sorted(folder.glob(f"{name}.ref*")))),
    }
    found, _ = command("score", "--score.tokenize=none", metric=",".join(names), **files)
    expected = json.loads((folder / "expected.json").read_text())[name]["recomputed_pycocoevalcap_1.2"]
    assert {theirs: found[ours] / 100 for ours, theirs in names.items()} == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_meteor_sums_a_corpus_as_its_own_scorer_does():
    needs_meteor()
    from seqlab.metrics.coco import _meteor

    assert score([HYPOTHESIS], [REFERENCE], {"metric": "meteor"})["meteor"] == pytest.approx(38.9975, abs=1e-4)
    hypotheses, references = [HYPOTHESIS, "a dog barks", ""], [REFERENCE, "a dog barks", "birds fly"]
    expected, _ = _meteor().compute_score(
        *({i: [text] for i, text in enumerate(side)} for side in (references, hypotheses))
    )
    assert score(hypotheses, references, {"metric": "meteor"})["meteor"] == pytest.approx(100 * expected)
