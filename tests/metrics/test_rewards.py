"""Each reward against its reference scorer."""

import random

import jax
import jiwer
import numpy as np
import pytest
import sacrebleu
from nltk.translate.gleu_score import sentence_gleu
from rapidfuzz.distance import Levenshtein
from rouge_score.rouge_scorer import RougeScorer

from seqlab import UserError
from seqlab.contracts.batch import EOS, PAD, UNK
from seqlab.contracts.reward import RewardContext
from seqlab.data.text import stream_lines
from seqlab.data.vocabulary import Subwords, Symbols
from seqlab.metrics.rewards.create import create_reward
from seqlab.metrics.words import word_splitter
from tests.tiny import slow


def bleu(hypothesis, references, tokenize="13a", lowercase=False):
    scorer = sacrebleu.BLEU(lowercase, tokenize=tokenize, smooth_method="add-k", smooth_value=1, effective_order=True)
    return scorer.sentence_score(hypothesis, references).score / 100


def best(score):
    return lambda hypothesis, references: max(score(hypothesis, reference) for reference in references)


def iou(hypothesis, reference):
    a, b = set(words(hypothesis)), set(words(reference))
    return len(a & b) / len(a | b) if a | b else 1


words = word_splitter("13a", False)
SCORERS = {
    "bleu": bleu,
    "exact": best(lambda h, r: h == r),
    "iou": best(iou),
    "edit_distance": best(lambda h, r: -Levenshtein.distance(h.split(), r.split())),
    "wer": best(lambda h, r: -jiwer.wer(r, h)),
    "cer": best(lambda h, r: -jiwer.cer(r, h)),
    "gleu": lambda h, rs: sentence_gleu(list(map(words, rs)), words(h)),
    "rouge2": best(lambda h, r: RougeScorer(["rouge2"]).score(r, h)["rouge2"].fmeasure),
    "rouge2_recall": best(lambda h, r: RougeScorer(["rouge2"]).score(r, h)["rouge2"].recall),
}


def random_examples(count=150):
    generator = random.Random(0)
    pool = ["the", "the", "The", "cat", "cats", "sat,", "mat.", "(on)", "3.14", "1,000-fold", "it's", "grün!", "猫坐"]

    def vary(sentence):
        return " ".join(w if generator.random() < 0.8 else generator.choice([*pool, ""]) for w in sentence).split()

    sentences = [generator.choices(pool, k=generator.randint(1, 9)) for _ in range(count)]
    examples = [(vary(s), [vary(s) for _ in range(generator.randint(1, 3))]) for s in sentences]
    examples = [(" ".join(h), [" ".join(r) for r in rs]) for h, rs in examples]
    return [*examples, ("", ["the cat"]), ("the cat", [""]), ("", [""]), ("cat", ["cat"])]


EXAMPLES = random_examples()
TEXTS = [text for hypothesis, references in EXAMPLES for text in (hypothesis, *references)]
VOCABULARIES = {
    "word": Symbols.learn("word", TEXTS, 1000),
    "char": Symbols.learn("char", TEXTS, 1000),
    "bpe": Subwords.learn("bpe", TEXTS, 50),
}


def encoded(vocabulary, groups):
    rows = [[[*tokens, EOS] for tokens in vocabulary.encode(group)] for group in groups]
    array = np.full((len(rows), max(map(len, rows)), max(len(r) for row in rows for r in row)), PAD, np.int32)
    for index, row in enumerate(rows):
        for slot, tokens in enumerate(row):
            array[index, slot, : len(tokens)] = tokens
    return array


def rewards(name, vocabulary, examples, tokenize="13a", lowercase=False):
    references = [several for _, several in examples]
    reward = create_reward(name, RewardContext(vocabulary.spellings, tokenize, lowercase, lambda: references))
    return np.asarray(
        jax.jit(reward)(encoded(vocabulary, [[h] for h, _ in examples]), encoded(vocabulary, references))
    )[:, 0]


def assert_agrees(actual, expected):
    assert np.ptp(np.array(expected, float)) > 0.3
    np.testing.assert_allclose(actual, np.array(expected, float), atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", ["bpe", *slow("word", "char")])
@pytest.mark.parametrize("name", SCORERS)
def test_a_reward_agrees_with_its_scorer_whatever_the_vocabulary(name, kind):
    assert_agrees(rewards(name, VOCABULARIES[kind], EXAMPLES), [SCORERS[name](*example) for example in EXAMPLES])


@pytest.mark.parametrize(("tokenize", "lowercase"), [("none", False), ("13a", True), ("char", False), ("zh", False)])
def test_bleu_finds_words_as_evaluation_does(tokenize, lowercase):
    found = rewards("bleu", VOCABULARIES["bpe"], EXAMPLES, tokenize, lowercase)
    assert_agrees(found, [bleu(*example, tokenize, lowercase) for example in EXAMPLES])


def test_cider_agrees_with_pycocoevalcap():
    scorer = pytest.importorskip("pycocoevalcap.cider.cider").Cider()
    references = {index: [" ".join(words(text)) for text in several] for index, (_, several) in enumerate(EXAMPLES)}
    _, expected = scorer.compute_score(references, {i: [" ".join(words(h))] for i, (h, _) in enumerate(EXAMPLES)})
    assert_agrees(rewards("cider", VOCABULARIES["bpe"], EXAMPLES) / 10, expected / 10)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("bleu", 0.494739), ("gleu", 0.5), ("rouge2", 2 / 3), ("rouge2_recall", 0.6), ("wer", -1 / 6), ("cer", -4 / 22)],
)
def test_known_values(name, expected):
    vocabulary = Symbols("word", ["the", "cat", "sat", "on", "mat"])
    assert rewards(name, vocabulary, [("the cat on the mat", ["the cat sat on the mat"])]) == pytest.approx(
        expected, abs=1e-6
    )


def matching_words(hypothesis, references):
    return sum(a == b for a, b in zip(hypothesis.split(), references[0].split(), strict=True))


@pytest.mark.parametrize(
    "vocabulary", [Symbols("word", ["a", "b"]), Symbols("char", "ab "), Subwords.learn("bpe", ["a b"], 9)]
)
def test_a_word_that_cannot_be_spelled_never_matches(vocabulary):
    examples = [("a bx b", ["a bx b"]), ("a by b", ["a bx b"])]
    assert UNK in vocabulary.encode(["bx"])[0]
    assert rewards("edit_distance", vocabulary, examples).tolist() == [-1, -1]
    assert rewards(f"{__name__}.matching_words", vocabulary, examples).tolist() == [2, 2]


def test_the_example_rewards_agree_on_the_device_and_on_the_host():
    from examples.rewards import right_length_of_text

    expected = [right_length_of_text(*example) for example in EXAMPLES]
    for name in ("right_length", "right_length_of_text"):
        assert_agrees(rewards(f"examples.rewards.{name}", VOCABULARIES["bpe"], EXAMPLES), expected)


def test_something_that_is_no_reward_is_refused():
    with pytest.raises(UserError, match="must name a function"):
        rewards("examples.rewards", VOCABULARIES["word"], EXAMPLES)


def test_device_bleu_tracks_sacrebleu_on_real_system_output(corpora):
    folder = corpora("conformance_wmt17_en_de")
    hypotheses, references = (list(stream_lines(folder / name))[:600] for name in ("uedin-nmt.de", "ref.de"))
    examples = [(h, [r]) for h, r in zip(hypotheses, references, strict=True)]
    found = rewards("bleu", Subwords.learn("bpe", hypotheses + references, 2000), examples)
    assert (np.abs(found - [bleu(*example) for example in examples]) < 1e-5).mean() > 0.99
