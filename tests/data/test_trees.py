import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk import Tree as NltkTree

from seqlab import UserError
from seqlab.config.schema import DataConfig
from seqlab.contracts.task import Example
from seqlab.data import trees
from seqlab.data.tasks.parsing import Parsing, TaggedParsing

CAT = "(S (NP (DT the) (NN cat)) (VP (VBD sat)) (. .))"
HEADING = "(NP (NN Results))"
LABELS, WORDS = st.sampled_from(["S", "NP", "VP"]), st.text("ab-X.$", min_size=1, max_size=3)
NESTED = st.recursive(
    WORDS.map("(XX {})".format),
    lambda inner: st.builds(lambda label, parts: f"({label} {' '.join(parts)})", LABELS, st.lists(inner, min_size=1)),
    max_leaves=12,
).map("(S {})".format)
SYMBOLS = st.lists(st.sampled_from(["(S", "(NP", ")S", ")NP", "XX", "XX", "(TOP", "<unk>", "(", ")"])).map(" ".join)


def read(folder, text):
    (folder / "train.trees").write_bytes(text.encode())
    return Parsing().read(DataConfig(str(folder), target="trees"), "train")


@pytest.mark.parametrize(
    "text",
    [
        f"{CAT}\n{HEADING}\n",
        f"( {CAT} )\n(({HEADING[1:]})",
        f"(ROOT {CAT})\r\n\r\n(TOP {HEADING})\r\n",
        f"\ufeff{CAT} {HEADING}",
        f"*x* Copyright (C) 1990 *x*\n# a comment :(\n<S ID=1>\n{CAT}\n</S>\n{HEADING}",
        "(\n  (S\n\t(NP (DT the)\n (NN\n cat) )\n    (VP (VBD sat ))\n (. .) ))\n" + HEADING,
        CAT.replace("(NP", "(NP-SBJ-1").replace("(VP", "(VP=2") + HEADING,
        CAT.replace("sat)", "sat) (SBAR (-NONE- 0) (S (NP-SBJ (-NONE- *T*-1))))") + f"((S (-NONE- *))){HEADING}",
    ],
)
def test_a_treebank_as_people_have_it_reads_like_the_clean_one(tmp_path, text):
    assert read(tmp_path, text) == [Example("the cat sat .", (CAT,)), Example("Results", (HEADING,))]


def test_a_forest_gets_a_root_and_a_spaced_word_stays_one_word(tmp_path):
    assert read(tmp_path, "( (NP (NN Xpd TTD)) (. .) )") == [Example("Xpd_TTD .", ("(TOP (NP (NN Xpd_TTD)) (. .))",))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{CAT}\n{CAT[:-1]}\n{CAT}", "line 2: .* never all closed"),
        (f"( {CAT}\n( {CAT} )\n)", "line 1: .* has no label"),
        (f"{CAT}\n\n{CAT})", "line 3: .* closes more"),
        ("the cat sat", "line 1: .* 'the' has no tag"),
        ("(S (NP the cat) (VP sat down))", "no part-of-speech tags"),
    ],
)
def test_what_is_not_a_treebank_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


def test_the_flat_form_is_the_paper_s():
    assert Parsing().prepare_target(CAT) == "(S (NP XX XX )NP (VP XX )VP XX )S"


@given(NESTED)
def test_flattening_loses_nothing(text):
    reference, flat = NltkTree.fromstring(text), Parsing().prepare_target(text)
    words = reference.leaves()
    assert Parsing().present(" ".join(words), flat) == text
    assert len(flat.split()) == len(words) + 2 * (len(list(reference.subtrees())) - len(words))


@given(SYMBOLS | st.text("(XS) \n-"), st.lists(WORDS | st.sampled_from(["(", "f(x)", "-NONE-"]), min_size=1))
def test_any_symbols_repair_to_one_tree_over_exactly_the_words(symbols, words):
    text = Parsing().present(" ".join(words), symbols)
    tree = NltkTree.fromstring(text)
    assert [leaf.replace("-LRB-", "(").replace("-RRB-", ")") for leaf in tree.leaves()] == words
    assert tree.height() > 2
    assert all(len(node) for node in tree.subtrees())
    assert [leaf.word for leaf in trees.parse(text).leaves] == tree.leaves()


@pytest.mark.parametrize(
    ("symbols", "expected"),
    [
        ("(S (NP XX )VP XX", "(S (NP (XX a)) (XX b) (XX c))"),
        ("(S (PP )PP XX XX XX (NP XX )NP )S )S", "(S (XX a) (XX b) (XX c))"),
        ("(NP XX )NP (VP XX )VP", "(TOP (NP (XX a)) (VP (XX b)) (XX c))"),
    ],
)
def test_the_rules_of_repair(symbols, expected):
    assert Parsing().present("a b c", symbols) == expected


def test_depth_is_no_limit():
    text = Parsing().present("a", "(S " * 5000 + "XX")
    assert len(trees.parse(text).brackets) == 5000


def test_craft_agrees_with_nltk(corpora):
    folder = corpora("craft_trees")
    lines = (folder / "valid.trees").read_text(encoding="utf-8").splitlines()
    examples = Parsing().read(DataConfig(str(folder), target="trees"), "valid")
    for line, example in zip(lines, examples, strict=True):
        tagged = NltkTree.fromstring(example.references[0]).pos()
        original = [word for word, tag in NltkTree.fromstring(line).pos() if tag != "-NONE-"]
        assert "_".join(word for word, _ in tagged) == "_".join(original)


def test_tags_are_written_read_and_counted_as_leaves():
    flat = TaggedParsing().prepare_target("(S (NP (DT the) (NN/X cat)) (VBD sat))")
    assert flat == "(S (NP XX/DT XX/NN/X )NP XX/VBD )S"
    assert TaggedParsing().present("the cat sat up", flat) == "(S (NP (DT the) (NN/X cat)) (VBD sat) (XX up))"
    grammar = trees.Grammar.of([f" {symbol}" for symbol in [*flat.split(), "XXL"]], "")
    assert grammar.is_leaf.nonzero()[0].tolist() == [2, 3, 5]
