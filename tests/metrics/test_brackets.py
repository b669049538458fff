import jax
import numpy as np
import pytest
from hypothesis import given

from seqlab import UserError, score
from seqlab.config.schema import ScoreConfig
from seqlab.contracts.reward import RewardContext
from seqlab.data.tasks.parsing import Parsing
from seqlab.data.vocabulary import Symbols
from seqlab.metrics.brackets import BracketF1, Rules
from seqlab.metrics.rewards.brackets import bracket_f1_reward
from tests.data.test_trees import NESTED, SYMBOLS
from tests.tiny import padded

GOLD = "(S (NP (PRP he)) (VP (VBD gave) (PRT (RP up))) (. .))"


def f1(hypotheses, references):
    return score(hypotheses, references, {"metric": "bracket_f1"})


def test_evalb_s_own_sample(corpora):
    folder = corpora("conformance_evalb")
    gold, test, report = ((folder / f"sample.{kind}").read_text().splitlines() for kind in ("gld", "tst", "rsl"))
    rows = [line.split() for line in report[3:27]]
    accepted = [index for index, row in enumerate(rows) if row[2] == "0"]
    metric = BracketF1(ScoreConfig(evalb=str(folder / "sample.prm")))
    found = metric.statistics(test, [[line] for line in gold])
    assert len(accepted) == 17
    assert found[accepted].tolist() == [[*map(int, rows[index][5:8]), 0] for index in accepted]
    details = metric.details(found[accepted].sum(axis=0))
    assert (round(details["recall"], 2), round(details["precision"], 2)) == (87.76, 90.53)
    assert np.delete(found, accepted, axis=0).tolist() == [[0, 4, 4, 1]] * 7


def test_the_default_rules_are_those_of_collins(corpora):
    collins = Rules.read(corpora("conformance_evalb") / "COLLINS.prm")
    # Reading a tree has removed these two already.
    assert collins._replace(deleted=collins.deleted - {"TOP", "-NONE-"}) == Rules()


def test_leaves_take_the_gold_tags_before_punctuation_is_deleted():
    assert f1(["(ROOT (S (NP (XX he)) (VP (XX gave) (ADVP (XX up) (XX .)))))"], [GOLD])["bracket_f1"] == 100
    found = f1(["(S (NP (XX he) (XX gave)) (XX up) (X (XX .)))"], [GOLD])
    assert (found["bracket_f1_precision"], found["bracket_f1_recall"]) == (50, 25)


@pytest.mark.parametrize("bad", ["", GOLD[:-1], GOLD + ")", GOLD.replace("he", "she"), "he gave up .", "(S (XX he))"])
def test_a_malformed_tree_is_wrong_and_not_skipped(bad):
    found = f1([GOLD, bad], [GOLD, GOLD])
    assert (found["bracket_f1"], found["bracket_f1_malformed"]) == (50, 1)


def test_a_malformed_reference_or_setting_is_refused(tmp_path):
    with pytest.raises(UserError, match="Reference 2 is not a tree"):
        f1([GOLD, GOLD], [GOLD, GOLD[:-1]])
    (tmp_path / "my.prm").write_text("LABELED 0\nDELETE_LABLE ,\n")
    with pytest.raises(UserError, match="line 2"):
        Rules.read(tmp_path / "my.prm")


def test_references_may_be_spread_over_lines(command, tmp_path):
    (tmp_path / "gold").write_text(2 * ("( " + GOLD.replace(" (", "\n  (") + " )\n"))
    (tmp_path / "test").write_text(f"{GOLD}\n{GOLD[:-1]}\n")
    result, lines = command("score", metric="bracket_f1", hypotheses=tmp_path / "test", references=tmp_path / "gold")
    assert result["bracket_f1"] == 50
    assert "malformed 1" in lines[0]


VOCABULARY = Symbols("word", ["XX", *(side + label for label in ("S", "NP", "VP", "TOP") for side in "()")])
REWARD = jax.jit(bracket_f1_reward(RewardContext(VOCABULARY.spellings, "none", False, list)))


@given(NESTED, SYMBOLS.filter(lambda text: not {"(", ")"} & set(text.split())) | NESTED.map(Parsing().prepare_target))
def test_the_reward_is_the_metric_of_the_repaired_tree(gold, symbols):
    task = Parsing()
    flat = task.prepare_target(gold)
    words = " ".join(f"w{index}" for index in range(flat.count("XX")))
    hypothesis, reference = (padded(VOCABULARY.encode([text]), 256)[None] for text in (symbols, flat))
    expected = f1([task.present(words, symbols)], [task.present(words, flat)])["bracket_f1"]
    assert 100 * float(REWARD(hypothesis, reference)[0, 0]) == pytest.approx(expected, abs=1e-3)
