"""Constraints on an output: its source's own tokens, a tree over its words, or one label."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import EOS, PAD, UNK, Source
from seqlab.data.trees import Grammar
from seqlab.errors import UserError


@dataclass(frozen=True)
class _FromSource:
    vocabularies: Vocabularies

    def __post_init__(self) -> None:
        if not self.vocabularies.shared:
            raise UserError("This --decode.constraint copies source tokens, so it needs --data.source_vocab=shared.")


class _Selection(_FromSource):
    def __call__(self, source: Source, prefixes: Int[Array, "B K T"]) -> Bool[Array, "B K V"]:
        def allowed(tokens: Int[Array, " S"], prefix: Int[Array, " T"]) -> Bool[Array, " V"]:
            offered = jnp.where(self.available(tokens, prefix), tokens, PAD)
            return jnp.zeros(self.vocabularies.target_size, bool).at[offered].set(True).at[PAD].set(False)

        return jax.vmap(jax.vmap(allowed, (None, 0)))(source["text"].values, prefixes)

    def available(self, tokens: Int[Array, " S"], prefix: Int[Array, " T"]) -> Bool[Array, " S"]:
        """Which source tokens may come next. The source ends in EOS."""
        raise NotImplementedError


class Permutation(_Selection):
    """Every source token exactly once, as in word ordering."""

    def available(self, tokens: Int[Array, " S"], prefix: Int[Array, " T"]) -> Bool[Array, " S"]:
        unused = (tokens[:, None] == tokens).sum(axis=1) > (tokens[:, None] == prefix).sum(axis=1)
        return jnp.where(tokens == EOS, ~(unused & (tokens > EOS)).any(), unused)


class Subsequence(_Selection):
    """Source tokens in their order, with any left out, as in sentence compression."""

    def available(self, tokens: Int[Array, " S"], prefix: Int[Array, " T"]) -> Bool[Array, " S"]:
        def match(found: Int[Array, ""], token: Int[Array, ""]) -> tuple[Array, Array]:
            wanted = prefix.at[found].get(mode="fill", fill_value=PAD)
            return found + ((wanted == token) & (wanted != PAD)), wanted == PAD

        # Matching each token as early as possible leaves the most of the source.
        return jax.lax.scan(match, jnp.int32(0), tokens)[1]


class Continuation(_FromSource):
    """The source's tokens first, and then any: a language model's prompt."""

    def __call__(self, source: Source, prefixes: Int[Array, "B K T"]) -> Bool[Array, "B K V"]:
        prompts, lengths = source["text"]
        written = (prefixes != PAD).sum(axis=-1)
        following = jnp.take_along_axis(prompts, written, axis=1, mode="clip")[..., None]
        return (following == jnp.arange(self.vocabularies.target_size)) | (written >= lengths[:, None] - 1)[..., None]


class WellFormedTree:
    """One flat tree with a leaf for each source word, no empty bracket, and closers that match their openers."""

    def __init__(self, vocabularies: Vocabularies) -> None:
        self._grammar = Grammar.of(vocabularies.target_spellings, "or pass --decode.constraint= to rely on repair")
        self._starts_word = np.array([text.startswith(" ") for text in vocabularies.source_spellings])

    def __call__(self, source: Source, prefixes: Int[Array, "B K T"]) -> Bool[Array, "B K V"]:
        tokens, lengths = source["text"]
        places = jnp.arange(tokens.shape[1])
        words = ((jnp.asarray(self._starts_word)[tokens] | (places == 0)) & (places < lengths[:, None] - 1)).sum(axis=1)
        return jax.vmap(jax.vmap(self._allowed, (None, 0)))(words, prefixes)

    def _allowed(self, words: Int[Array, ""], prefix: Int[Array, " T"]) -> Bool[Array, " V"]:
        nesting, is_leaf, closer = map(jnp.asarray, self._grammar)
        ids, depths, written = jnp.arange(len(nesting)), jnp.cumsum(nesting[prefix]), (prefix != PAD).sum()
        depth, done = depths[-1], is_leaf[prefix].sum() >= words
        innermost = prefix[jnp.where((nesting[prefix] > 0) & (depths == depth), jnp.arange(len(prefix)), 0).max()]
        may_close = (depth > 0) & (nesting[prefix[written - 1]] <= 0) & (done | (depth > 1))
        goes_on = ~done & ((nesting > 0) | (is_leaf & (depth > 0)))
        return goes_on | (may_close & (ids == closer[innermost])) | (done & (depth == 0) & (ids == EOS))


class OneLabel:
    """One class, and then the end."""

    def __init__(self, vocabularies: Vocabularies) -> None:
        self._is_label = np.array(
            [token > UNK and bool(text) for token, text in enumerate(vocabularies.target_spellings)]
        )

    def __call__(self, source: Source, prefixes: Int[Array, "B K T"]) -> Bool[Array, "B K V"]:
        return jnp.where(prefixes[..., :1] == PAD, self._is_label, np.arange(len(self._is_label)) == EOS)
