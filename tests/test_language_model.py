"""The example in `examples/language_model`."""

import json
import runpy
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import opc
from support.exported import HERE

EXAMPLE = Path(__file__).parents[1] / "examples/language_model"
WORDS, CONTEXT, WIDTH, HEADS = 257, 40, 32, 2
END = WORDS - 1
PROMPT = np.array([72, 105, 32, 195, 169])

sys.path.insert(0, str(EXAMPLE))
checkpoint, SPECS = import_module("checkpoint"), import_module("gpt2").SPECS
main = runpy.run_path(str(EXAMPLE / "__main__.py"))["main"]
sys.path.remove(str(EXAMPLE))


def random_weights(layers):
    shapes = {"wte.weight": (WORDS, WIDTH), "wpe.weight": (CONTEXT, WIDTH)}
    parts = {"ln_1": (1,), "attn.c_attn": (1, 3), "attn.c_proj": (1, 1)}
    parts |= {"ln_2": (1,), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    named = {f"h.{k}.{part}": shape for k in range(layers) for part, shape in parts.items()}
    for name, multiples in (named | {"ln_f": (1,)}).items():
        shapes[f"{name}.weight"] = shape = tuple(WIDTH * n for n in multiples)
        shapes[f"{name}.bias"] = shape[-1:]
    rng = np.random.default_rng(0)
    return {
        name: rng.standard_normal(shape, np.float32) / 4 + ("ln" in name and "weight" in name)
        for name, shape in shapes.items()
    }


LAYERS = 2
WEIGHTS = random_weights(LAYERS)


def logits_after(tokens, weights=WEIGHTS):
    """In float64, from the whole sequence and with no cache."""

    def affine(name, x, apply):
        return apply(x, weights[f"{name}.weight"]) + weights[f"{name}.bias"]

    def norm(name, x):
        centred = x - x.mean(-1, keepdims=True)
        return affine(name, centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5), np.multiply)

    n = len(tokens)
    x = weights["wte.weight"][tokens].astype(float) + weights["wpe.weight"][:n]
    for h in (f"h.{k}" for k in range(LAYERS)):
        qkv = affine(f"{h}.attn.c_attn", norm(f"{h}.ln_1", x), np.matmul)
        q, k, v = (part.reshape(n, HEADS, -1) for part in np.split(qkv, 3, axis=1))
        odds = np.exp(np.einsum("ihd,jhd->hij", q, k) / np.sqrt(WIDTH / HEADS)) * np.tri(n)
        mixed = np.einsum("hij,jhd->ihd", odds / odds.sum(-1, keepdims=True), v)
        x = x + affine(f"{h}.attn.c_proj", mixed.reshape(n, WIDTH), np.matmul)
        u = affine(f"{h}.mlp.c_fc", norm(f"{h}.ln_2", x), np.matmul)
        u = u * (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3))) / 2
        x = x + affine(f"{h}.mlp.c_proj", u, np.matmul)
    return weights["wte.weight"] @ norm("ln_f", x[-1])


def expected(prompt, count, top_k=1, temperature=1.0, seed=0, weights=WEIGHTS):
    tokens = []
    while len(tokens) < count and END not in tokens:
        logits = logits_after([*prompt, *tokens], weights).astype(np.float32)
        best = np.argsort(-logits)[:top_k]
        key = opc.random.fold_in(opc.random.key(seed), len(tokens))
        tokens.append(int(best[opc.random.categorical(key, logits[best] / temperature)]))
    return tokens


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A checkpoint whose tokens are single bytes."""
    folder = tmp_path_factory.mktemp("tiny")
    save_file({f"transformer.{k}": x for k, x in WEIGHTS.items()}, folder / "model.safetensors")
    config = {"n_layer": LAYERS, "n_head": HEADS, "eos_token_id": END, "layer_norm_epsilon": 1e-5}
    (folder / "config.json").write_text(json.dumps(config))
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: k for k, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<the end>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module")
def generate(folder):
    return opc.compile(checkpoint.load(folder).generate, *SPECS)


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def program(folder, tmp_path_factory):
    invoke("build", out := tmp_path_factory.mktemp("built"), "--model", folder, "--target", HERE)
    return out / "gpt2"


def call(program, prompt, count, top_k=1, temperature=1.0, seed=0):
    options = "-n", count, "-k", top_k, "-t", temperature, "-s", seed, "--"
    return subprocess.run([program, *map(str, (*options, *prompt))], capture_output=True)


def printed_tokens(done):
    assert done.returncode == 0, done.stderr
    return list(map(int, done.stdout.partition(b"\n")[0].split()))


@pytest.mark.parametrize("length, count", [(1, 1), (1, 39), (5, 12), (33, 7), (39, 1)])
def test_greedy_tokens_are_those_of_a_model_with_no_cache(generate, program, length, count):
    prompt = np.random.default_rng(length).integers(0, WORDS, length)
    assert generate(prompt, count, 1, 1.0, 0).tolist() == (wanted := expected(prompt, count))
    assert printed_tokens(call(program, prompt, count)) == wanted


def test_draws_follow_the_seed_and_the_temperature(generate, program):
    settings = (5, 1.0, 0), (5, 1.0, -7), (5, 0.1, 0), (WORDS, 1.0, 0)
    found = [generate(PROMPT, 12, *each).tolist() for each in settings]
    assert found == [expected(PROMPT, 12, *each) for each in settings]
    assert found == [printed_tokens(call(program, PROMPT, 12, *each)) for each in settings]
    assert len(set(map(tuple, found))) == len(settings)


def test_it_stops_after_the_end_of_text(generate, program):
    draws = ((seed, generate(PROMPT, 30, WORDS, 9.0, seed).tolist()) for seed in range(100))
    seed, tokens = next((seed, tokens) for seed, tokens in draws if 1 < len(tokens) < 30)
    assert tokens[-1] == END and tokens == expected(PROMPT, 30, WORDS, 9.0, seed)
    assert printed_tokens(done := call(program, PROMPT, 30, WORDS, 9.0, seed)) == tokens
    assert done.stdout.endswith(b"<the end>\n")


def test_a_step_writes_one_row_of_the_cache(generate):
    def bytes_for_each_step(count):
        with opc.profile() as profile:
            steps = len(generate(PROMPT, count, WORDS, 9.0, seed))
        return steps, sum(x.bytes for x in profile.events if x.kind == "kernel" and x.count > 1)

    # With more room in the cache, the same steps move no more.
    seed = next(k for k in range(100) if 3 < len(generate(PROMPT, 20, WORDS, 9.0, k)) < 20)
    assert bytes_for_each_step(20) == bytes_for_each_step(35)


def test_the_c_program_prints_the_text_that_python_does(folder, program):
    text = 'Café "☕"\\\t'
    tokens = invoke("encode", text, "--model", folder).split()
    printed = call(program, tokens, 9, top_k=40).stdout.partition(b"\n")[2]
    assert printed.startswith(text.encode())
    assert printed.decode(errors="replace") == invoke("run", text, "-n", 9, "--model", folder)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (([], 5, 1, 1.0), "the prompt must not be empty"),
        (([1] * CONTEXT, 1, 1, 1.0), "must fit the context"),
        (([1], 1 << 50, 1, 1.0), "must fit the context"),
        (([1], 0, 1, 1.0), "must be at least 1"),
        (([1, WORDS], 5, 1, 1.0), "each token must be from 0 to 256"),
        (([-1], 5, 1, 1.0), "each token must be from 0 to 256"),
        (([1], 5, 0, 1.0), "top_k must be from 1"),
        (([1], 5, WORDS + 1, 1.0), "top_k must be from 1"),
        (([1], 5, 1, 0.0), "temperature > 0"),
        (([1], 5, 1, np.nan), "temperature > 0"),
    ],
)
def test_bad_input_is_explained(generate, program, arguments, message):
    prompt, *settings = arguments
    with pytest.raises(ValueError, match=message):
        generate(np.array(prompt, np.int64), *settings, 0)
    done = call(program, prompt, *settings)
    assert (done.returncode, done.stdout) == (1, b"") and message in done.stderr.decode()


def test_the_c_program_takes_only_numbers(program):
    for done in (
        call(program, ["Hello"], 5),
        call(program, [1], "5x"),
        call(program, [1], 5, 1, ""),
    ):
        assert done.returncode == 1 and done.stderr.startswith(b"usage")


def test_another_architecture_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"activation_function": "relu"}')
    with pytest.raises(ValueError, match=r"has no model\.safetensors and no tokenizer\.json"):
        checkpoint.find(tmp_path)
    with pytest.raises(ValueError, match="activation_function is relu"):
        checkpoint.load(tmp_path)


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("config.json", "7", r"config\.json is not a JSON object"),
        ("config.json", '{"n_layer": 2, "n_head": "2"}', "one number for n_head and for eos_token"),
        ("tokenizer.json", "{", r"tokenizer\.json is not a tokenizer"),
    ],
)
def test_a_damaged_file_is_named(folder, tmp_path, name, text, message):
    (shutil.copytree(folder, tmp_path / "model") / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        invoke("run", "Hi", "--model", tmp_path / "model")


def test_a_byte_that_is_no_character_is_read_as_the_replacement(folder):
    found, wanted = (invoke("encode", text, "--model", folder) for text in ("\udcff", "\ufffd"))
    assert found == wanted and len(found.split()) == 3


def test_the_c_program_is_not_built_for_a_gpu(folder, tmp_path):
    with pytest.raises(ValueError, match="must be a CPU"):
        invoke("build", tmp_path, "--model", folder, "--target", "gpu-sim:32")


@pytest.mark.full
@pytest.mark.parametrize("dtype", checkpoint.DTYPES[1:])
def test_narrow_weights_give_the_tokens_of_their_rounded_values(folder, dtype):
    model = checkpoint.load(folder, dtype)
    rounded = {"wte.weight": model.words.values}
    for k, block in enumerate(model.blocks):
        layers = {"attn.c_attn": block.qkv, "attn.c_proj": block.merge}
        layers |= {"mlp.c_fc": block.up, "mlp.c_proj": block.down}
        rounded |= {f"h.{k}.{name}.weight": x.weight.values.T for name, x in layers.items()}
    steps = 14 if dtype == "int4" else 250
    for name, values in rounded.items():
        assert 0 < np.abs(values - WEIGHTS[name]).max() < np.abs(WEIGHTS[name]).max() / steps
    found = opc.compile(model.generate, *SPECS)(PROMPT, 20, 5, 1.0, 0)
    assert found.tolist() == expected(PROMPT, 20, 5, weights=WEIGHTS | rounded)


@pytest.mark.full
@pytest.mark.parametrize("way", ["plain", "jit", "gpu-sim:32", "gpu-sim:64"])
def test_the_function_gives_the_same_tokens_however_it_runs(folder, way):
    generate = checkpoint.load(folder).generate
    if way != "plain":
        generate = opc.jit(generate) if way == "jit" else opc.compile(generate, *SPECS, target=way)
    for prompt in (PROMPT, PROMPT[:3]):
        assert generate(prompt, 6, 5, 1.0, 3).tolist() == expected(prompt, 6, 5, 1.0, 3)


@pytest.mark.full
def test_distilgpt2_gives_the_greedy_tokens_of_transformers(tmp_path):
    transformers, torch = import_module("transformers"), import_module("torch")
    folder = checkpoint.find()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    peer = transformers.GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32)
    invoke("build", tmp_path, "--target", HERE)
    for text in ("The", "In 1854, a café in Paris", "One step follows another, and then " * 70):
        prompt = tokenizer.encode(text).ids
        wanted = peer.generate(torch.tensor([prompt]), max_new_tokens=40, do_sample=False)[0]
        done = call(tmp_path / "gpt2", prompt, 40)
        assert printed_tokens(done) == wanted[len(prompt) :].tolist()
        whole = tokenizer.decode(wanted.tolist(), skip_special_tokens=False)
        assert done.stdout.decode().partition("\n")[2] == whole + "\n"
    shutil.rmtree(tmp_path)  # It holds the weights four times.
