import itertools

import jax
import numpy as np
import pytest

from seqlab import UserError
from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import EOS, PAD
from seqlab.decoding.constraints import Continuation, WellFormedTree
from tests.tiny import make_batch

TREE = ("", "", " <unk>", " XX", " (A", " )A", " (B", " )B", " (C")  # C could never be closed
PIECES = ("", "", "<unk>", " un", "done", " ")


def outputs_of(constraint, source, length):
    """Every complete output that is allowed. No prefix may be a dead end."""
    source, prefixes, complete = make_batch([source], [[]], source_length=6).source, np.full((1, length), PAD), set()
    for position in range(length):
        allowed = np.asarray(jax.jit(constraint)(source, prefixes[None])[0])
        assert allowed.any(axis=1).all()
        rows, tokens = np.nonzero(allowed)
        complete |= {tuple(row) for row in prefixes[rows[tokens == EOS], :position].tolist()}
        prefixes = prefixes[rows[tokens > EOS]]
        prefixes[:, position] = tokens[tokens > EOS]
    return complete


def forests(words, brackets):
    """Straight from the definition: a first leaf or tree, and then the rest."""
    if not words:
        return set() if brackets else {()}
    found = {(3, *rest) for rest in forests(words - 1, brackets)}
    for inside, used in itertools.product(range(1, words + 1), range(1, brackets + 1)):
        found |= {a + b for a in trees(inside, used) for b in forests(words - inside, brackets - used)}
    return found


def trees(words, brackets):
    return {(opener, *inside, opener + 1) for opener in (4, 6) for inside in forests(words, brackets - 1)}


@pytest.mark.parametrize("source", [[3, 4, 5, 2], [4, 3]])
def test_the_tree_constraint_allows_exactly_the_trees_over_two_words(source):
    constraint = WellFormedTree(Vocabularies(len(PIECES), len(TREE), False, True, PIECES, TREE))
    assert outputs_of(constraint, source, 9) == trees(2, 1) | trees(2, 2) | trees(2, 3)


def test_the_tree_constraint_needs_its_symbols():
    with pytest.raises(UserError, match="not tokens of this vocabulary"):
        WellFormedTree(Vocabularies(6, 6, True, True, PIECES, PIECES))


def test_a_continuation_starts_with_its_prompt():
    constraint = Continuation(Vocabularies(4, 4, True))
    assert outputs_of(constraint, [3, 2], 4) == {(3, 2), (3, 2, 2), (3, 2, 3)}
    assert outputs_of(constraint, [], 2) == {(), (2,), (3,)}
