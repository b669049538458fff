"""Published weights, against the transformers library that they were published for."""

import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import seqlab
from seqlab import UserError
from seqlab.config.resolve import for_new_run
from seqlab.contracts.batch import EOS, UNK, Stream
from seqlab.data import vocabulary

pytestmark = pytest.mark.slow

HUB_NAME = "google-t5/t5-small"
PIECES = ["<pad>", "</s>", "<unk>", *(f"▁{word}" for word in ("red", "green", "blue", "grün", "cat", "dog", "flip:"))]


@pytest.fixture(scope="module")
def transformers():
    pytest.importorskip("torch")
    return pytest.importorskip("transformers")


def publish(transformers, folder, shard="1GB", dtype="float32", **design):
    """A small random model, saved by transformers itself."""
    import torch

    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_heads": 3, "num_layers": 2, "num_decoder_layers": 1}
    uses = {"translation_a_to_b": {"prefix": "flip: "}}
    config = transformers.T5Config(vocab_size=12, task_specific_params=uses, **sizes, **design)
    model = transformers.T5ForConditionalGeneration(config).eval()
    if design.get("tie_word_embeddings") is False:
        model.lm_head.weight = torch.nn.Parameter(torch.randn(12, 16))
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard)
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in PIECES], unk_id=2))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=9)
    tokenizer.save(str(folder / "tokenizer.json"))
    return model.float()


@pytest.fixture(scope="module")
def published(transformers, tmp_path_factory):
    publish(transformers, folder := tmp_path_factory.mktemp("published"))
    return folder


@pytest.fixture
def settings(toy):
    return {name: value for name, value in toy.items() if name not in ("data.vocab", "task", "size")}


def largest_difference(run, reference, source, target):
    import torch

    with torch.no_grad():
        inputs = torch.tensor([[0, *target[:-1]]])
        expected = reference(input_ids=torch.tensor([source]), decoder_input_ids=inputs).logits[0].numpy()
    stream = {"text": Stream(np.array([source]), np.array([len(source)]))}
    found = jax.jit(lambda m: m.predict(m.encode(stream), np.array([[target]])).scores[0, 0])(run.members[0].model)
    return np.abs(found - expected[:, : found.shape[-1]])[:, 1:].max()


@pytest.mark.parametrize(
    "design",
    [
        {"relative_attention_num_buckets": 16, "relative_attention_max_distance": 64, "layer_norm_epsilon": 0.01},
        {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "shard": "8KB", "dtype": "bfloat16"},
    ],
)
def test_logits_at_every_distance(transformers, settings, design, tmp_path):
    reference = publish(transformers, tmp_path / "model", **design)
    seqlab.train({**settings, "init_from": tmp_path / "model", "train.steps": 0, "workdir": tmp_path / "run"})
    shutil.rmtree(tmp_path / "model")  # the run stands alone
    source, target = np.random.default_rng(0).integers(1, 10, (2, 150)).tolist()
    assert largest_difference(seqlab.load(tmp_path / "run"), reference, source, target) < 1e-4


def test_it_fine_tunes_with_no_pytorch_and_resumes_without_the_original(published, settings, tmp_path):
    copy, run = shutil.copytree(published, tmp_path / "model"), tmp_path / "run"
    flags = {**settings, "init_from": f"hf:{copy}", "loss": "reinforce", "train.steps": 2, "workdir": run}
    check = "import sys; sys.modules.update(torch=None, transformers=None); import seqlab.cli; seqlab.cli.main()"
    subprocess.run([sys.executable, "-c", check, "train", *(f"--{k}={v}" for k, v in flags.items())], check=True)
    shutil.rmtree(copy)
    assert seqlab.train({"workdir": run, "train.steps": 3, "devices": 1})["step"] == 3
    sources = seqlab.load(run).codec.source.encode(["red cat dog", "flip: red", ""]).streams["text"]
    assert sources.tokens.tolist() == [9, 3, 7, 8, EOS, 9, 3, EOS, EOS]


def test_special_tokens_in_a_line_stay_text(published):
    (tokens,) = vocabulary.create(str(published), [], 0).encode(["red </s> <pad> dog"])
    assert (tokens[0], min(tokens), tokens[-1]) == (3, UNK, 8)


def test_what_cannot_be_loaded_is_named(published, settings, tmp_path):
    def edit_config(folder, **changes):
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))

    def edit_weights(folder, **changes):
        save_file(load_file(folder / "model.safetensors") | changes, folder / "model.safetensors")

    damages = {
        "of type bert": lambda folder: edit_config(folder, model_type="bert"),
        "do not have the sizes": lambda folder: edit_config(folder, d_ff=25),
        "lack 'encoder.block.2": lambda folder: edit_config(folder, num_layers=3),
        "the two differ": lambda folder: edit_weights(folder, **{"lm_head.weight": np.ones((12, 16), "float32")}),
        "no model.safetensors": lambda folder: (folder / "model.safetensors").unlink(),
        "cannot be read": lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs"),
        "neither tokenizer.json": lambda folder: (folder / "tokenizer.json").unlink(),
    }
    for index, (message, damage) in enumerate(damages.items()):
        damage(folder := shutil.copytree(published, tmp_path / str(index)))
        with pytest.raises(UserError, match=message):
            seqlab.train({**settings, "init_from": folder, "workdir": tmp_path / "run"})
    with pytest.raises(UserError, match=r"--model\.width=32, but"):
        for_new_run({"init_from": published, "model.width": 32}, {})
    assert not (tmp_path / "run").exists()


def test_t5_small_translates_as_in_transformers(transformers, corpora, tmp_path):
    english, german = ((corpora("multi30k") / f"test.{side}").read_text().splitlines()[:20] for side in ("en", "de"))
    for name, lines in {"train.en": english, "train.de": german, "valid.en": english, "valid.de": german}.items():
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
    data = {"data.path": tmp_path, "data.source": "en", "data.target": "de", "devices": 1}
    seqlab.train({"init_from": f"hf:{HUB_NAME}", **data, "train.steps": 0, "workdir": tmp_path / "run"})
    run = seqlab.load(tmp_path / "run")
    tokenizer = transformers.AutoTokenizer.from_pretrained(HUB_NAME)
    reference = transformers.T5ForConditionalGeneration.from_pretrained(HUB_NAME).eval()
    prompts = [f"translate English to German: {line}" for line in english]
    generated = reference.generate(**tokenizer(prompts, padding=True, return_tensors="pt"), max_new_tokens=80)
    expected = tokenizer.batch_decode(generated, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    assert run.decode(english, method="greedy") == expected
    assert largest_difference(run, reference, tokenizer(prompts[1]).input_ids, tokenizer(german[1]).input_ids) < 1e-3
