"""Reads a GPT-2 checkpoint in Hugging Face's layout, and stores its matrices in a chosen dtype."""

import json
from pathlib import Path

import ml_dtypes  # noqa: F401  NumPy then knows bfloat16 by name, and so does safetensors.
import numpy as np
from gpt2 import GPT2, Block, Linear, Matrix, Norm
from safetensors import safe_open

import opc

MODEL = "distilbert/distilgpt2"
FILES = "config.json", "model.safetensors", "tokenizer.json"
DTYPES = "float32", "bfloat16", "float16", "int8", "int4"
GROUP = 32
"""How many weights of 4 bits share a scale."""

ARCHITECTURE = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}
"""What `gpt2.py` computes. A configuration that leaves one out means this value."""

SETTINGS = {"n_layer": int, "n_head": int, "eos_token_id": int, "layer_norm_epsilon": float}


def find(model=MODEL):
    """The folder of that name, or else that of a model on the Hugging Face Hub."""
    if not (Path(model).is_dir() or str(model).startswith(("/", "."))):
        from huggingface_hub import snapshot_download

        model = snapshot_download(model, allow_patterns=list(FILES))
    if missing := [name for name in FILES if not Path(model, name).is_file()]:
        raise ValueError(f"{model} has no {' and no '.join(missing)}")
    return Path(model)


def quantised(weights, most):
    """Integers from `-most` to `most`, and the scale that they share along the last axis."""
    largest = np.abs(weights).max(-1, keepdims=True)
    scales = np.where(largest > 0, largest / most, 1)
    return np.rint(weights / scales).astype(np.int8), opc.constant(scales)


def stored(weights, dtype):
    weights = np.ascontiguousarray(weights)
    if dtype == "int4":
        codes, scales = quantised(weights.reshape(len(weights), -1, GROUP), 7)
        low, high = (codes[..., k::2].view(np.uint8) + 8 for k in (0, 1))
        return Matrix(opc.constant(low | high << 4), scales)
    if dtype == "int8":
        codes, scales = quantised(weights, 127)
        return Matrix(opc.constant(codes), scales)
    return Matrix(opc.constant(weights.astype(dtype, copy=False)))


def read_config(path):
    try:
        config = dict(json.loads(path.read_text(encoding="utf-8")))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a JSON object: {error}") from None
    for key, wanted in ARCHITECTURE.items():
        if config.get(key, wanted) != wanted:
            raise ValueError(f"the model's {key} is {config[key]}, and this is for {wanted}")
    if lacking := [key for key, kind in SETTINGS.items() if type(config.get(key)) is not kind]:
        raise ValueError(f"{path} needs one number for {' and for '.join(lacking)}")
    return config


def load(folder, dtype="float32"):
    config = read_config(Path(folder, "config.json"))
    with safe_open(Path(folder, "model.safetensors"), "numpy") as file:
        prefix = "transformer." if "transformer.wte.weight" in file.keys() else ""  # noqa: SIM118

        def read(name):
            return file.get_tensor(prefix + name).astype(np.float32, copy=False)

        def linear(name):
            weight = stored(read(f"{name}.weight").T, dtype)
            return Linear(weight, opc.constant(read(f"{name}.bias")))

        def norm(name):
            weight, bias = (opc.constant(read(f"{name}.{part}")) for part in ("weight", "bias"))
            return Norm(weight, bias, config["layer_norm_epsilon"])

        def block(h):
            attention = norm(f"{h}.ln_1"), linear(f"{h}.attn.c_attn"), linear(f"{h}.attn.c_proj")
            mlp = norm(f"{h}.ln_2"), linear(f"{h}.mlp.c_fc"), linear(f"{h}.mlp.c_proj")
            return Block(*attention, *mlp)

        return GPT2(
            # The last state has a few huge elements, which multiply this matrix's rounding errors.
            words=stored(read("wte.weight"), "int8" if dtype == "int4" else dtype),
            positions=opc.constant(read("wpe.weight")),
            blocks=[block(f"h.{k}") for k in range(config["n_layer"])],
            norm=norm("ln_f"),
            heads=config["n_head"],
            end_of_text=config["eos_token_id"],
        )
