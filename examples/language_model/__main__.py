"""Generates text with GPT-2, or builds a C program that does: `python examples/language_model`."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import checkpoint
import click
import numpy as np
from gpt2 import SPECS
from safetensors import SafetensorError
from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import ByteLevel

import opc

model_option = click.option(
    "--model", default=checkpoint.MODEL, help="A folder, or a name on the Hugging Face Hub."
)
dtype_option = click.option(
    "--dtype",
    type=click.Choice(checkpoint.DTYPES),
    default="float32",
    help="How the matrices are stored. Arithmetic is in float32.",
)


def tokenizer_in(folder):
    try:
        return Tokenizer.from_file(str(path := folder / "tokenizer.json"))
    except Exception as error:  # The library raises nothing narrower.
        raise ValueError(f"{path} is not a tokenizer: {error}") from None


def tokens_of(text, tokenizer):
    # A command line may have bytes that are not UTF-8, which the tokenizer cannot take.
    return tokenizer.encode(os.fsencode(text).decode(errors="replace")).ids


@click.group(context_settings={"show_default": True})
def main():
    """GPT-2 as one function that opc compiles."""


@main.command()
@click.argument("prompt")
@model_option
@dtype_option
@click.option("-n", "--count", default=40, help="The most tokens to add.")
@click.option("-k", "--top-k", default=40, help="How many to draw from. 1 is greedy.")
@click.option("-t", "--temperature", default=1.0)
@click.option("-s", "--seed", default=0)
def run(prompt, model, dtype, count, top_k, temperature, seed):
    """Continues PROMPT."""
    tokenizer = tokenizer_in(folder := checkpoint.find(model))
    generate = opc.compile(checkpoint.load(folder, dtype).generate, *SPECS)
    given, start = np.array(tokens_of(prompt, tokenizer), np.int64), time.perf_counter()
    new = generate(given, count, top_k, temperature, seed)
    seconds = time.perf_counter() - start
    click.echo(tokenizer.decode([*given, *new], skip_special_tokens=False))
    click.echo(f"{len(new)} tokens in {seconds:.4f} s", err=True)


@main.command()
@click.argument("text")
@model_option
def encode(text, model):
    """Prints the tokens of TEXT, as the C program takes them."""
    click.echo(" ".join(map(str, tokens_of(text, tokenizer_in(checkpoint.find(model))))))


@main.command()
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@model_option
@dtype_option
@click.option("--target", default="cpu", help="Such as cpu:x86-64-v3, for one instruction set.")
def build(out, model, dtype, target):
    """Writes the C library, and the program OUT/gpt2."""
    if not target.startswith("cpu"):
        raise ValueError(f"main.c passes host memory, so the target must be a CPU, not {target}")
    tokenizer = tokenizer_in(folder := checkpoint.find(model))
    gpt2 = checkpoint.load(folder, dtype)
    opc.build(gpt2.generate, *SPECS, name="gpt2", out=out, target=target)
    (out / "vocabulary.h").write_text(vocabulary(tokenizer, len(gpt2.words.stored)))
    files = Path(__file__).with_name("main.c"), "-I", out, out / "libgpt2.a", "-o", out / "gpt2"
    subprocess.run([*shlex.split(os.environ.get("CC", "cc")), *files, "-pthread"], check=True)


def vocabulary(tokenizer, size):
    """Each token's bytes, in C. A token may hold only part of a character."""
    # The tokenizer spells a printable byte as itself, and the others by later letters, in order.
    letters = sorted(ByteLevel.alphabet())
    byte_of = dict(
        zip(letters, sorted(range(256), key=lambda x: chr(x) not in letters), strict=True)
    )

    def literal(token):
        data = b"".join(bytes([byte_of[x]]) if x in byte_of else x.encode() for x in token or "")
        return "".join(f"\\{x:o}" for x in data)

    rows = "".join(f'    "{literal(tokenizer.id_to_token(k))}",\n' for k in range(size))
    return f"static const char *const vocabulary[] = {{\n{rows}}};\n"


if __name__ == "__main__":
    try:
        main()
    except (opc.Error, OSError, SafetensorError, subprocess.SubprocessError, ValueError) as error:
        sys.exit(f"Error: {error}")
