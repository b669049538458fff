"""Times transformers' Marian model and CTranslate2. Prints one JSON object."""

import collections
import json
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import ctranslate2
import sacrebleu
import torch
from ctranslate2.converters.transformers import MarianMTLoader
from transformers import MarianConfig, MarianMTModel

from benchmarks.workloads import BEAM_SIZE, CLIPS, SAMPLES, SHAPES, WAVENET, Shape, measure

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
Call = Callable[[], Any]


def _marian(shape: Shape) -> Any:
    sizes = {"layers": shape.layers, "ffn_dim": shape.hidden, "attention_heads": shape.heads}
    config = MarianConfig(
        **{f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in sizes.items()},
        **{"vocab_size": shape.vocabulary, "d_model": shape.width, "activation_function": "relu", "dropout": 0.1},
        # Marian's padding token is the last, and starts every output.
        **{"pad_token_id": shape.vocabulary - 1, "decoder_start_token_id": shape.vocabulary - 1},
        **{"eos_token_id": 1, "forced_eos_token_id": None, "scale_embedding": True},
    )
    return MarianMTModel(config)


def _tokens(shape: Shape, seed: int) -> Any:
    return torch.from_numpy(shape.tokens(seed)).long().to(DEVICE)


def _autocast() -> Any:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU)


def _token_losses(model: Any, sources: Any, targets: Any, smoothing: float) -> Any:
    inputs = torch.nn.functional.pad(targets[:, :-1], (1, 0), value=model.config.decoder_start_token_id)
    with _autocast():
        scores = model(input_ids=sources, decoder_input_ids=inputs, use_cache=False).logits
    losses = torch.nn.functional.cross_entropy(
        scores.float().flatten(0, 1), targets.flatten(), label_smoothing=smoothing, reduction="none"
    )
    return losses.view_as(targets)


def _descend(model: Any, loss: Call) -> Call:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def call() -> float:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        return value.item()

    return call


def xent(shape: Shape, compiled: bool) -> Call:
    model, sources, targets = _marian(shape).to(DEVICE).train(), _tokens(shape, 0), _tokens(shape, 1)

    def loss() -> Any:
        return _token_losses(model, sources, targets, 0.1).mean()

    return _descend(model, torch.compile(loss, mode="reduce-overhead" if ON_GPU else None) if compiled else loss)


def reinforce(shape: Shape) -> Call:
    model, sources = _marian(shape).to(DEVICE).eval(), _tokens(shape, 0)
    references = [" ".join(map(str, row)) for row in shape.tokens(1).tolist()]
    bleu = sacrebleu.BLEU(tokenize="none", smooth_method="add-k", effective_order=True)

    def loss() -> Any:
        with torch.no_grad(), _autocast():
            samples = model.generate(sources, do_sample=True, top_k=0, num_beams=1, **_lengths(shape))[:, 1:]
        pairs = zip(samples.tolist(), references, strict=True)
        scores = [bleu.sentence_score(" ".join(map(str, row)), [text]).score / 100 for row, text in pairs]
        rewards = torch.tensor(scores, device=DEVICE)
        return ((rewards - rewards.mean()) * _token_losses(model, sources, samples, 0).sum(dim=1)).mean()

    return _descend(model, loss)


def generate(shape: Shape) -> Call:
    model, sources = _marian(shape).to(DEVICE, torch.bfloat16 if ON_GPU else None).eval(), _tokens(shape, 0)
    return torch.inference_mode()(lambda: model.generate(sources, num_beams=BEAM_SIZE, **_lengths(shape)).cpu())


def translate(shape: Shape) -> Call:
    model, loader = _marian(shape).eval(), MarianMTLoader()
    spec = loader.get_model_spec(model)
    # The converter drops the padding token.
    words = ["<s>", "</s>", "<unk>", *map(str, range(3, shape.vocabulary - 1))]
    spec.register_source_vocabulary(words)
    spec.register_target_vocabulary(words)
    spec.validate()
    spec.optimize()
    with tempfile.TemporaryDirectory() as folder:
        spec.save(folder)
        precision, threads = "float16" if ON_GPU else "float32", torch.get_num_threads()
        translator = ctranslate2.Translator(folder, DEVICE, compute_type=precision, intra_threads=threads)
    sources = [[words[token] for token in row] for row in shape.tokens(0)]
    lengths = {"min_decoding_length": shape.length, "max_decoding_length": shape.length}
    return lambda: translator.translate_batch(sources, beam_size=BEAM_SIZE, **lengths)


def wavenet() -> Call:
    """A cached loop in eager PyTorch, with the same layers and the same single product for the skip connections."""
    width, skip = WAVENET["width"], WAVENET["skip"]
    dilations = [2**layer for layer in range(WAVENET["layers"])] * WAVENET["stacks"]
    with torch.device(DEVICE):
        linear, embed = torch.nn.Linear, torch.nn.Embedding(256, width)
        first, layers = (
            linear(2 * width, width),
            [(linear(2 * width, 2 * width), linear(width, width)) for _ in dilations],
        )
        relu = torch.nn.ReLU()
        head = torch.nn.Sequential(
            linear(len(dilations) * width, skip), relu, linear(skip, skip), relu, linear(skip, 256)
        )

    @torch.inference_mode()
    def call() -> Any:
        blank = torch.zeros(CLIPS, width, device=DEVICE)
        queues = [collections.deque([blank] * dilation) for dilation in (1, *dilations)]
        drawn = [torch.full((CLIPS,), 128, device=DEVICE)]

        def taps(queue: Any, x: Any) -> Any:
            queue.append(x)
            return torch.cat([queue.popleft(), x], dim=1)

        for _ in range(SAMPLES):
            x, skips = first(taps(queues[0], embed(drawn[-1]))), []
            for queue, (convolution, residual) in zip(queues[1:], layers, strict=True):
                content, opening = convolution(taps(queue, x)).chunk(2, dim=1)
                skips.append(content.tanh() * opening.sigmoid())
                x = x + residual(skips[-1])
            drawn.append(torch.multinomial(head(torch.cat(skips, dim=1)).softmax(dim=1), 1)[:, 0])
        return torch.stack(drawn[1:], dim=1).cpu()

    return call


def _lengths(shape: Shape) -> dict[str, int]:
    return {"min_new_tokens": shape.length, "max_new_tokens": shape.length}


def main(scale: str, repeats: str, *names: str) -> None:
    shape, one = SHAPES[scale], SHAPES[scale]._replace(pairs=1)
    builders: dict[str, dict[str, Callable[[], Call]]] = {
        "xent": {"transformers": lambda: xent(shape, False), "transformers, compiled": lambda: xent(shape, True)},
        "reinforce": {"transformers": lambda: reinforce(shape)},
        "beam": {"transformers": lambda: generate(shape), "CTranslate2": lambda: translate(shape)},
        "beam_one": {"transformers": lambda: generate(one), "CTranslate2": lambda: translate(one)},
        "wavenet": {"PyTorch, cached": wavenet},
    }
    results = {name: {peer: measure(build(), int(repeats)) for peer, build in builders[name].items()} for name in names}
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
