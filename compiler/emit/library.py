"""Copies the helpers that a C source uses, and no others, out of `clib/*.h`.

A helper whose name ends in `_V` is a template over vector types: using `opc_exp_f32x16`
instantiates `opc_exp_V`. Inside a template,

    T, N          the element type and the number of lanes
    V             the vector type, `f32x16`
    V1, V128      the vectors of the same element type with one lane, and with 128 bits
    M, U          the signed and unsigned integer vectors of the same shape; M holds masks
    f64xN, f64xH  another element type with as many lanes, or with half as many
    BITS, BYTES   the size of an element, and of the vector
    ALIGNMENT     BYTES, but at most 16

and the vector types also expand at the end of a name, as in `opc_select_V`. In assembly text,
`$BITS` expands too, `$P`, `$S` and `$I` are x86's suffixes (`ps`, `ss`, `ub`), and `$A` is NEON's
arrangement (`4s`). `$LANES` lists the lane numbers and `$ELEMENTS` the lanes of `x`. `$F` is the
suffix of `sqrtf`, and WARP is a GPU's warp width. A RECORD is `$WORDS` integers of type `$WORD`,
and its vector keeps the lanes in a `$MEMBER`. A name that ends in `_by_WIDTH_V` takes a number
there too, for which WIDTH then stands.

An `#if` over N, BITS, BYTES, the element type (F32, I8, ...; FLOAT, SIGNED, UNSIGNED, HALF), NARROW
(less than a CPU's register), SCALAR, WARP and the target's features is resolved here, so the output
shows only what is compiled. Any other `#if`, such as one on the compiler, is kept.

Several definitions of a name may apply. One under `#if SCALAR` then overrides one under `#if GPU`,
which overrides one under `#if RECORD`, and that the rest. Any that are still level must be in one
file, where the first wins.

On a GPU a single lane is a SCALAR, as in `opc_exp_f32`, and V is then T. `scalars.py` adapts the
templates that were written for vectors.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from opc.compiler.emit import conditionals, scalars
from opc.runtime.targets import Feature, Target
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import DType

FOLDER = Path(__file__).parent / "clib"

_ELEMENT = "|".join(dtype.name for dtype in dtypes.REAL if dtype is not dtypes.BOOL) + r"|bytes\d+"
_REFERENCE = re.compile(rf"\b(?:opc_\w+|OPC_\w+|(?:{_ELEMENT})(?:x\d+)?)\b")
_INSTANCE = re.compile(rf"(\w+_)?({_ELEMENT})(?:x(\d+))?")
_PLACEHOLDER = re.compile(
    rf"\$[A-Z]+|\b(?:T|N|BITS|BYTES|ALIGNMENT|WARP)\b|(?:\b|(?<=_))(?:V128|V1|[VMU]|(?:{_ELEMENT})x[NH])\b"
)
_DEFINED = re.compile(
    r"#define (\w+)|typedef \w+(?: \w+)*? (\w+)(?:;| __attribute__)|(opc_\w+)[(\[ ](?!opc_\w+\()"
    r"|OPC_VECTOR\(T, N, (V)\)|typedef struct \{[^}]*\} (\w+);"
)
_WORD = re.compile(r"\b[oOifub]\w+")
"""Finds every reference, and much else, several times faster."""
_UNROLL = re.compile(r"#pragma GCC unroll (\d+)")
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)


@dataclass(frozen=True)
class _Definition:
    file: str
    text: str
    conditions: tuple[str, ...]
    """The top-level `#if`s around it."""

    def requires(self, fact: str) -> bool:
        return any(fact in condition.split(" && ") for condition in self.conditions)

    @property
    def priority(self) -> tuple[bool, ...]:
        return tuple(map(self.requires, ("SCALAR", "GPU", "RECORD")))


@cache
def record(size: int) -> DType:
    """Stands for every custom dtype of a size that no integer has."""
    return DType(f"bytes{size}", f"bytes{size}", "V", size)


def is_reserved(name: str) -> bool:
    """Whether a C identifier belongs to the library."""
    return _REFERENCE.fullmatch(name) is not None


def helpers_for(source: str, target: Target) -> str:
    """The definitions that `source` needs, each after those that it needs itself."""
    found: dict[str, str] = {}
    seen: set[str] = set()

    def visit(names: Iterable[str]) -> None:
        for name in names:
            if name not in seen:
                seen.add(name)
                if (definition := _instantiate(name, target)) is not None:
                    visit(_helper_references(definition))
                    found[name] = definition

    visit(_references(source))
    declarations = [text for text in found.values() if not _is_code(text)]
    code = [text for text in found.values() if _is_code(text)]
    return "\n\n".join(["\n".join(declarations), *code])


def _references(text: str) -> list[str]:
    words = dict.fromkeys(_WORD.findall(_COMMENT.sub("", text)))
    return list(filter(_REFERENCE.fullmatch, words))


_helper_references = cache(_references)


@cache
def _is_code(text: str) -> bool:
    return not _COMMENT.sub("", text).lstrip().startswith(("typedef", "#define", "OPC_VECTOR"))


@cache
def _instantiate(name: str, target: Target) -> str | None:
    """The text that defines `name`, or None if the library has no such name."""
    facts = {name: int(target.has(feature)) for name, feature in Feature.__members__.items()}
    facts["WARP"] = target.warp
    if name in _definitions() or not (instance := _INSTANCE.fullmatch(name)):
        return _text(name, facts)
    routine, element, lanes = instance[1] or "", instance[2], int(instance[3] or 1)
    if not (instance[3] or target.is_gpu or not routine):
        return None
    dtype = record(int(element[5:])) if element.startswith("bytes") else dtypes.BY_NAME[element]
    facts |= _type_facts(dtype, lanes, target)
    words = _type_words(dtype, lanes, target)
    template = f"{routine}V" if routine or instance[3] else "T"
    if width := re.search(r"(?<=_by_)\d+(?=_V$)", template):
        template = f"{template[: width.start()]}WIDTH_V"
    text = (_for_gpu if target.is_gpu else _text)(template, facts)
    if text is None or (facts["SCALAR"] and instance[3]):
        raise LookupError(f"clib has no {name} on {target.name}")
    text = text.replace("WIDTH", width[0]) if width else text
    return _PLACEHOLDER.sub(lambda word: words[word[0]], text)


def _text(name: str, facts: Mapping[str, int]) -> str | None:
    if (definition := _choose(name, facts)) is None:
        return None
    text = "\n".join(conditionals.resolve(definition.text, facts))
    return _UNROLL.sub(r"    OPC_UNROLL(\1)", text) if facts["GPU"] else text


def _for_gpu(name: str, facts: Mapping[str, int]) -> str | None:
    """A definition that was written for a GPU, or else one that is made for it."""
    text, own = _text(name, facts), _choose(name, facts)
    if own and any(own.priority):
        return text
    if facts["SCALAR"]:
        if text and (facts["BITS"] < 32 or facts["SIGNED"]):
            raise LookupError(f"C would promote or overflow, so a scalar needs its own {name}")
        return text and scalars.rewrite(text, facts["BITS"])
    scalar = _choose(name, {**facts, "N": 1, "SCALAR": True})
    # In a loop over a routine for scalars, the compiler would not always find the pairs again.
    if scalar is None or (facts["PACKED_F32"] and facts["F32"] and not scalar.requires("SCALAR")):
        return text
    return scalars.lane_by_lane(scalar.text) or text


def _choose(name: str, facts: Mapping[str, int]) -> _Definition | None:
    fitting = [
        definition
        for definition in _definitions().get(name, ())
        if all(conditionals.holds(condition, facts) for condition in definition.conditions)
    ]
    best = max(fitting, key=lambda definition: definition.priority, default=None)
    for other in fitting:
        if best and other.priority == best.priority and other.file != best.file:
            raise LookupError(f"{best.file} and {other.file} both define {name}")
    return best


def _type_facts(dtype: DType, lanes: int, target: Target) -> dict[str, int]:
    return {other.name.upper(): other is dtype for other in dtypes.REAL} | {
        "FLOAT": dtype.kind == "f" and not dtype.is_half,
        "HALF": dtype.is_half,
        "SIGNED": dtype.kind == "i",
        "UNSIGNED": dtype.kind == "u",
        "RECORD": dtype.is_custom,
        "NARROW": lanes * dtype.size < 16 and not target.is_gpu,
        "SCALAR": lanes == 1 and target.is_gpu,
        "N": lanes,
        "BITS": 8 * dtype.size,
        "BYTES": lanes * dtype.size,
    }


def _type_words(dtype: DType, lanes: int, target: Target) -> dict[str, str]:
    one = "" if target.is_gpu else "x1"
    shape = one if lanes == 1 else f"x{lanes}"
    bits = 8 * dtype.lane_size
    # An array's elements are aligned to the greatest power of two that divides their size.
    aligned = dtype.size & -dtype.size if dtype.is_custom else lanes * dtype.size
    word = min(dtype.size & -dtype.size, 4)
    words = {f"{other.name}xN": other.name + shape for other in dtypes.REAL}
    words |= {f"{other.name}xH": f"{other.name}x{lanes // 2}" for other in dtypes.REAL}
    return words | {
        "T": dtype.name,
        "N": str(lanes),
        "V": dtype.name + shape,
        "V1": dtype.name + one,
        "V128": f"{dtype.name}x{128 // bits}",
        "M": f"i{bits}{shape}",
        "U": f"u{bits}{shape}",
        "BITS": str(bits),
        "BYTES": str(lanes * dtype.size),
        "ALIGNMENT": str(min(aligned, 16)),
        "WARP": str(target.warp),
        "$WORD": f"u{8 * word}",
        "$WORDS": str(dtype.size // word),
        "$MEMBER": ".lanes" * dtype.is_custom,
        "$F": "f" if bits == 32 else "",
        "$BITS": str(bits),
        "$LANES": ", ".join(map(str, range(lanes))),
        "$ELEMENTS": ", ".join(f"x[{lane}]" for lane in range(lanes)),
        "$P": "pd" if bits == 64 else "ps",
        "$S": "sd" if bits == 64 else "ss",
        "$I": "us"[dtype.kind == "i"] + "bwdq"[dtype.lane_size.bit_length() - 1],
        "$A": f"{lanes}{'bhsd'[dtype.lane_size.bit_length() - 1]}",
    }


@cache
def _definitions() -> dict[str, list[_Definition]]:
    index: dict[str, list[_Definition]] = defaultdict(list)
    for path in FOLDER.rglob("*.h"):
        for definition in _split(path):
            defined = _DEFINED.search(_COMMENT.sub("", definition.text))
            if defined is None:
                raise ValueError(f"{path.name} has a definition with no name:\n{definition.text}")
            index[defined[defined.lastindex or 0]].append(definition)
    return index


def _split(header: Path) -> Iterator[_Definition]:
    """Top-level definitions, each with the comment that touches it. `#if`s here have no `#else`."""
    conditions: list[str] = []
    lines: list[str] = []
    in_code = is_macro = False
    for line in header.read_text(encoding="utf-8").split("\n"):
        if not in_code and line.startswith("#if "):
            conditions.append(line.removeprefix("#if "))
        elif not in_code and line.startswith("#endif"):
            conditions.pop()
        elif not in_code and not line:
            lines.clear()
        else:
            lines.append(line)
            starts = not in_code and not line.startswith(("/*", " *", "//"))
            in_code |= starts
            is_macro |= starts and line.startswith("#define")
            is_last = not line.endswith("\\") if is_macro else starts and line.endswith((";", "}"))
            if is_last or re.fullmatch(r"\}( \w+;|;?)", line):
                yield _Definition(header.name, "\n".join(lines), tuple(conditions))
                lines.clear()
                in_code = is_macro = False
