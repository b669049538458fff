import io

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from seqlab import UserError
from seqlab.contracts.batch import FIRST_ORDINARY, UNK
from seqlab.data import vocabulary
from seqlab.data.text import clean

WORDS = ["grün", "Hund", "a", "ﬁn", "½", "猫", "x-ray.", "<b>"]
LINES = [" ".join(WORDS[start:] + WORDS[:start]) for start in range(len(WORDS))]
KINDS = {kind: vocabulary.create(kind, LINES, 60) for kind in ("bpe", "unigram", "word", "char")}


@pytest.mark.parametrize("kind", KINDS)
@given(words=st.lists(st.sampled_from(WORDS)))
def test_known_text_comes_back_unchanged(kind, words):
    (tokens,) = KINDS[kind].encode([" ".join(words)])
    assert all(token >= FIRST_ORDINARY for token in tokens)
    assert KINDS[kind].decode(tokens) == " ".join(words) == "".join(KINDS[kind].spellings[t] for t in tokens).strip()


@pytest.mark.parametrize("kind", KINDS)
@given(text=st.text())
def test_any_text_encodes_to_ids_that_a_model_can_read(kind, text):
    assert all(UNK <= token < len(KINDS[kind].spellings) for token in KINDS[kind].encode([clean(text)])[0])


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_vocabulary_is_the_same(kind, tmp_path):
    KINDS[kind].save(tmp_path / "target")
    assert vocabulary.load(tmp_path / "target").encode([*LINES, "new"]) == KINDS[kind].encode([*LINES, "new"])


def test_a_size_limit_keeps_the_commonest_words():
    assert vocabulary.create("word", ["b a c c b c"], FIRST_ORDINARY + 2).encode(["a b c"]) == [[UNK, 4, 3]]


def test_a_user_s_sentencepiece_model_may_number_its_special_tokens_otherwise(tmp_path):
    model = io.BytesIO()
    options = {"vocab_size": 290, "hard_vocab_limit": False, "byte_fallback": True, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(LINES), model_writer=model, **options)
    (tmp_path / "own.model").write_bytes(model.getvalue())
    own = vocabulary.create(str(tmp_path / "own.model"), [], 8)
    (tokens,) = own.encode(["Hund ж"])
    assert min(tokens) >= FIRST_ORDINARY
    assert own.decode(tokens) == "Hund ж"


def test_a_user_s_word_list(tmp_path):
    (tmp_path / "words.txt").write_bytes("\ufeffcat 12\r\n<unk> 3\r\n\r\ndog\t7\r\ncat\r\n".encode())
    assert vocabulary.create(str(tmp_path / "words.txt"), [], 8).encode(["dog cat bird"]) == [[4, 3, UNK]]


def test_bad_vocabularies_are_refused(tmp_path):
    (tmp_path / "bad.model").write_bytes(b"not a model")
    for choice, message in (
        (str(tmp_path / "bad.model"), "not a SentencePiece"),
        ("bpee", "is not a file"),
        ("bpe", "too small"),
    ):
        with pytest.raises(UserError, match=message):
            vocabulary.create(choice, LINES, 8)


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_the_usual_names_of_special_tokens_are_ordinary_text(kind):
    line = "a <unk> b </s> <pad> <s>"
    learned = vocabulary.create(kind, [line, "a b"], 60)
    (tokens,) = learned.encode([line])
    assert min(tokens) >= FIRST_ORDINARY and learned.decode(tokens) == line


@given(st.lists(st.text("ab", min_size=1, max_size=5), min_size=1, max_size=40), st.integers(5, 120))
def test_subwords_are_learned_from_an_even_sample_of_bounded_size(lines, most):
    stride = next(1 << power for power in range(9) if len("".join(lines[:: 1 << power])) <= most)
    assert vocabulary.thinned(iter(lines), most) == lines[::stride]
