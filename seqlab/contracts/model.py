"""The model contract: what an architecture implements, and the pure view of it that losses and decoders use."""

from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from seqlab.contracts.batch import PAD, Source, Stream

# The score of a token that cannot be chosen. Finite, so that 0 × score is 0 and no gradient is NaN.
FORBIDDEN = -1e9
# In a detached model, a parameter of the first name has its transpose beside it under the second.
TABLE, TRANSPOSED = "table", "transposed"
_SHOWN = "intermediates"  # the collection that Flax keeps only when asked to
_LOADS = "loads"  # another such

type Memory = Any  # a pytree that `encode` makes of a source: batch axis B, shared by all K hypotheses
type State = Any  # a pytree that `step` carries: fixed shapes


class Prediction(NamedTuple):
    """A model's output, with leading axes [B, K] from `step` and [B, K, T] from `teacher_force`."""

    scores: Float[Array, "... V"]  # raw, before any softmax; at least float32
    features: Float[Array, "... D"]  # the hidden state behind the scores
    attention: Float[Array, "... S"]  # sums to 1 over the source; S is 0 if the model does not attend
    # Auxiliary terms in nats, [B, K], which every loss adds to its own. Only `teacher_force` reports them.
    penalty: Float[Array, "B K"] | float = 0.0
    readout: Float[Array, "... D"] | None = None  # what the output layer read, for the model's own `scores_of`


class Architecture(nn.Module):
    """What every kind of model has. `keys` switch dropout on."""

    kind: ClassVar[str]
    frozen: ClassVar[tuple[str, ...]] = ()  # prefixes of parameter paths ("encoder/") that no loss may change

    def encode(self, source: Source, keys: Key[Array, " B"] | None) -> Memory:
        raise NotImplementedError

    def ctc_frames(self, memory: Memory) -> Stream | None:
        """The log-probabilities [B, frames, V] of a CTC head, if one is trained. PAD is the blank."""
        return None

    def whole_pass(self, source: Source, tokens: Int[Array, "B T"]) -> Prediction | None:
        """Uses every parameter."""
        raise NotImplementedError


class Framewise(Architecture):
    """A CTC model. It has no decoder: its memory is its frames."""

    kind: ClassVar[str] = "ctc"

    def ctc_frames(self, memory: Stream) -> Stream:
        return memory

    def source_mask(self, memory: Stream) -> Bool[Array, "B 0"]:
        return jnp.zeros((len(memory.lengths), 0), bool)

    def whole_pass(self, source: Source, tokens: Int[Array, "B T"]) -> None:
        self.encode(source, None)


class Stepwise(Architecture):
    """An architecture that emits one token at a time.

    Dropout's masks depend on key and position alone, so `teacher_force` equals the scan of `step` with dropout too,
    and a sample is rescored by exactly the network that drew it.
    """

    kind: ClassVar[str] = "stepwise"

    def embed(self, tokens: Int[Array, "..."]) -> Float[Array, "... D"]:
        raise NotImplementedError

    def init_state(self, memory: Memory, width: int, length: int) -> State:
        """The state of `width` hypotheses per example, with room for `length` steps."""
        raise NotImplementedError

    def step(
        self,
        memory: Memory,
        state: State,
        embedding: Float[Array, "B K D"],
        keys: Key[Array, "B K"] | None,
        offset: Float[Array, "B K offset"] | None,
    ) -> tuple[Prediction, State]:
        """Reads one input. `offset`, of `offset_size()` features, is first added to the hidden state."""
        raise NotImplementedError

    def teacher_force(
        self,
        memory: Memory,
        embeddings: Float[Array, "B K T D"],
        mask: Bool[Array, "B K T"],
        keys: Key[Array, "B K"] | None,
    ) -> Prediction:
        """All steps at once. `mask` marks the real ones, for the sake of the penalty."""
        raise NotImplementedError

    def scores_of(self, prediction: Prediction, tokens: Int[Array, "..."]) -> Float[Array, "..."]:
        """The raw scores of `tokens` alone. If this leaves `prediction.scores` unread, they are never computed."""
        return pick(prediction.scores, tokens)

    def reorder(self, state: State, parents: Int[Array, "B K"]) -> State:
        """Makes hypothesis k continue from hypothesis `parents[b, k]`.

        The first call may change the state's structure, so a search calls it once before its loop.
        """
        raise NotImplementedError

    def offset_size(self) -> int:
        raise NotImplementedError

    def source_mask(self, memory: Memory) -> Bool[Array, "B S"]:
        """Which of the positions in `Prediction.attention` are not padding."""
        raise NotImplementedError

    def whole_pass(self, source: Source, tokens: Int[Array, "B T"]) -> Prediction:
        inputs = self.embed(shift_right(tokens[:, None]))
        return self.teacher_force(self.encode(source, None), inputs, tokens[:, None] != PAD, None)


@struct.dataclass
class Model:
    """An architecture with its parameters. A pytree: pass it through `jit`, or differentiate with respect to it."""

    params: PyTree
    module: Architecture = struct.field(pytree_node=False)
    dtype: Any = struct.field(pytree_node=False)  # the type that the module computes in

    @classmethod
    def create(cls, module: Architecture, dtype: Any, key: Key[Array, ""], source: Source) -> Model:
        """Draws fresh parameters. Only the shapes and types of `source` matter."""
        example = jax.tree.map(lambda x: jnp.asarray(x[:1]), source), jnp.zeros((1, 1), jnp.int32)
        params = jax.jit(lambda key: module.init(key, *example, method="whole_pass")["params"])(key)
        return cls(jax.tree.map(lambda x: x.astype(wide(dtype)), params), module, dtype)

    def with_params(self, params: PyTree) -> Model:
        return Model(params, self.module, self.dtype)

    def detached(self) -> Model:
        """The same model for search: no gradient, and matrices cast and transposed once instead of at every step."""
        params = flatten_dict(jax.lax.stop_gradient(self.params))

        def is_cast(path: tuple[str, ...]) -> bool:
            """A product casts its bias too, where a norm does not."""
            return params[path].ndim > 1 or (path[-1] == "bias" and (*path[:-1], "kernel") in params)

        params = {path: x.astype(self.dtype) if is_cast(path) else x for path, x in params.items()}
        tables = {(*path[:-1], TRANSPOSED): x.T for path, x in params.items() if path[-1] == TABLE}
        return self.with_params(unflatten_dict(tables | params))

    def encode(self, source: Source, keys: Key[Array, " B"] | None = None) -> Memory:
        return self.call("encode", source, keys)

    def embed(self, tokens: Int[Array, "..."]) -> Float[Array, "... D"]:
        return self.call("embed", tokens)

    def init_state(self, memory: Memory, width: int, length: int) -> State:
        return self.call("init_state", memory, width, length)

    def step(
        self,
        memory: Memory,
        state: State,
        embedding: Float[Array, "B K D"],
        keys: Key[Array, "B K"] | None = None,
        offset: Float[Array, "B K offset"] | None = None,
    ) -> tuple[Prediction, State]:
        prediction, state = self.call("step", memory, state, embedding, keys, offset)
        return _forbid_padding(prediction), state

    def teacher_force(
        self,
        memory: Memory,
        embeddings: Float[Array, "B K T D"],
        mask: Bool[Array, "B K T"],
        keys: Key[Array, "B K"] | None = None,
    ) -> Prediction:
        return _forbid_padding(self.call("teacher_force", memory, embeddings, mask, keys))

    def predict(self, memory: Memory, tokens: Int[Array, "B K T"], keys: Key[Array, "B K"] | None = None) -> Prediction:
        """The prediction for each of `tokens`, given the ones before it."""
        return self.teacher_force(memory, self.embed(shift_right(tokens)), tokens != PAD, keys)

    def scores_of(self, prediction: Prediction, tokens: Int[Array, "..."]) -> Float[Array, "..."]:
        """Of a prediction as the model made it. The score of PAD means nothing here."""
        return self.call("scores_of", prediction, tokens)

    def reorder(self, state: State, parents: Int[Array, "B K"]) -> State:
        return self.call("reorder", state, parents)

    def offset_size(self) -> int:
        return self.call("offset_size")

    def source_mask(self, memory: Memory) -> Bool[Array, "B S"]:
        return self.call("source_mask", memory)

    def ctc_frames(self, memory: Memory) -> Stream | None:
        return self.call("ctc_frames", memory)

    def attention_maps(self, source: Source, tokens: Int[Array, "B T"]) -> dict[str, Float[Array, "B layers H _ _"]]:
        """What the module gives to `show_attention` as it reads `tokens`. "source" is there for any that attends."""
        variables = {"params": self.params}
        prediction, shown = self.module.apply(variables, source, tokens, method="whole_pass", mutable=[_SHOWN])
        layers: dict[str, list[Array]] = {}
        for (*_, kind), weights in flatten_dict(shown.get(_SHOWN, {})).items():
            layers.setdefault(kind, []).extend(weights)
        if prediction and prediction.attention.size:
            layers.setdefault("source", [prediction.attention])
        return {kind: jnp.stack(weights, axis=1) for kind, weights in layers.items()}

    def expert_loads(self, source: Source, tokens: Int[Array, "B T"]) -> dict[str, Int[Array, " E"]]:
        """What the module gives to `show_experts` as it reads `tokens`."""
        shown = self.module.apply({"params": self.params}, source, tokens, method="whole_pass", mutable=[_LOADS])[1]
        return {layer: counts for (*_, layer), (counts,) in flatten_dict(shown.get(_LOADS, {})).items()}

    def blank_features(self, memory: Memory, width: int) -> Float[Array, "B K D"]:
        """Zeros in the shape and type of one step's features."""

        def features() -> Array:
            tokens = jnp.full((len(self.source_mask(memory)), width), PAD)
            return self.step(memory, self.init_state(memory, width, 1), self.embed(tokens))[0].features

        return jnp.zeros_like(jax.eval_shape(features))

    def call(self, method: str, *args: Any) -> Any:
        return self.module.apply({"params": self.params}, *args, method=method)


def show_attention(
    module: nn.Module, kind: Literal["encoder", "decoder", "source"], *layers: Float[Array, "B H queries keys"]
) -> None:
    """Offers self-attention, or attention over the source, for pictures. It costs nothing unless they are asked for."""
    for weights in layers:
        module.sow(_SHOWN, kind, weights)


def show_experts(module: nn.Module, layer: str, counts: Int[Array, " E"]) -> None:
    """Offers the number of tokens that chose each expert."""
    module.sow(_LOADS, layer, counts)


def wide(dtype: Any) -> Any:
    """The type for parameters, scores and sums when computing in `dtype`."""
    return jnp.promote_types(dtype, jnp.float32)


def shift_right(tokens: Int[Array, "... T"]) -> Int[Array, "... T"]:
    """Turns outputs into the inputs that precede them."""
    return jnp.concatenate([jnp.full_like(tokens[..., :1], PAD), tokens[..., :-1]], axis=-1)


def pick(scores: Float[Array, "... V"], tokens: Int[Array, "..."]) -> Float[Array, "..."]:
    return jnp.take_along_axis(scores, tokens[..., None], axis=-1, mode="clip")[..., 0]


def take_hypotheses(tree: PyTree, chosen: Int[Array, "B N"]) -> PyTree:
    """Selects along K in every [B, K, ...] array of `tree`."""
    return jax.tree.map(lambda x: jax.vmap(lambda rows, indices: rows[indices])(x, chosen), tree)


def _forbid_padding(prediction: Prediction) -> Prediction:
    """A CPU is quickest to write one column. On a GPU that would keep the neighbouring passes from fusing."""
    scores = prediction.scores
    if jax.default_backend() == "cpu":
        return prediction._replace(scores=scores.at[..., PAD].set(FORBIDDEN))
    return prediction._replace(scores=jnp.where(jnp.arange(scores.shape[-1]) == PAD, FORBIDDEN, scores))
