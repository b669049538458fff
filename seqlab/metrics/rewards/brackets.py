"""The F1 of labelled brackets, between flat trees. They have no tags, so punctuation is not deleted."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from seqlab.contracts.batch import PAD
from seqlab.contracts.reward import Reward, RewardContext
from seqlab.data.trees import ROOT, Grammar


def bracket_f1_reward(context: RewardContext) -> Reward:
    """Scores the tree that `trees.repair` makes of a hypothesis. 1 if neither tree has a bracket."""
    grammar = Grammar.of(context.spellings, "or another reward than bracket_f1")
    labelled = (grammar.nesting > 0) & [text != f" ({ROOT}" for text in context.spellings]

    def brackets(tokens: Int[Array, " T"], words: Int[Array, ""]) -> tuple[Int[Array, "T 3"], Bool[Array, " T"]]:
        """The label, start and end of what each token opens, and whether that counts."""
        nesting, places = jnp.asarray(grammar.nesting)[tokens], jnp.arange(len(tokens))
        depth, starts = jnp.cumsum(nesting), jnp.minimum(jnp.cumsum(jnp.asarray(grammar.is_leaf)[tokens]), words)
        ends = jnp.where((places > places[:, None]) & (depth < depth[:, None]), starts, starts[-1]).min(axis=1)
        real = (nesting > 0) & (starts < ends)
        is_root = (places == real.argmax()) & (starts == 0) & (ends == starts[-1])
        return jnp.stack([tokens, starts, jnp.where(is_root, words, ends)], 1), real & jnp.asarray(labelled)[tokens]

    def f1(hypothesis: Int[Array, " T"], reference: Int[Array, " U"]) -> Float[Array, ""]:
        words = jnp.asarray(grammar.is_leaf)[reference].sum()
        (found, counts), (gold, gold_counts) = brackets(hypothesis, words), brackets(reference, words)
        allowed = ((found[:, None] == gold).all(axis=-1) & gold_counts).sum(axis=1)
        earlier = jnp.tril((found[:, None] == found).all(axis=-1) & counts, -1).sum(axis=1)
        total = counts.sum() + gold_counts.sum()
        score = jnp.where(total > 0, 2 * (counts & (earlier < allowed)).sum() / jnp.maximum(total, 1), 1)
        return jnp.where(reference[0] != PAD, score, 0).astype(float)

    def reward(hypotheses: Int[Array, "B K T"], references: Int[Array, "B R U"]) -> Float[Array, "B K"]:
        return jax.vmap(jax.vmap(jax.vmap(f1, (None, 0)), (0, None)))(hypotheses, references).max(axis=-1)

    return reward
