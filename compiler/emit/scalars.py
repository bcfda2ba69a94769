"""A GPU's helpers, from the templates for vectors.

A GPU's thread computes on scalars, so each routine is printed once, for a scalar, and a vector's is
a loop over its lanes, unless the target has packed instructions for it. Two things mean something
else on scalars in C, and are rewritten: a cast between vector types keeps the bits, and a
comparison of vectors gives -1 where it holds.
"""

import re
from collections.abc import Iterator

_TOKEN = re.compile(
    r"(?:\s|/\*.*?\*/|^#[^\n]*)+|\.?\d(?:[eEpP][-+]|[\w.])*|[\w$]+|<<=?|>>=?|&&|\|\||[-+*/&|^<>=!]=|.",
    re.DOTALL | re.MULTILINE,
)
_COMPARISONS = {"<", "<=", ">", ">=", "==", "!="}
_WEAKER = {"&", "^", "|", "&&", "||", "?", ":", ",", ";", "return", *_COMPARISONS} | {
    f"{operator}=" for operator in ("", *"+-*/&^|")
}
"""What ends an operand of a comparison."""
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}

_TESTS = {"if", "opc_select_V", "opc_zero_unless_V", "opc_nan_where_V"}
"""They ask only whether their first operand is 0."""

_VECTOR = r"[VMU]|\w+xN"
_ELEMENTWISE = re.compile(
    rf"^OPC_\w+ ({_VECTOR}) (\w+)_V\(((?:(?:{_VECTOR}|T) \w+(?:, )?)+)\)", re.M
)
_LOOP = """\
OPC_INLINE {result} {name}_V({parameters}) {{
    {result} each;
    OPC_UNROLL(N)
    for (int lane = 0; lane < N; lane++) each[lane] = {name}_V1({arguments});
    return each;
}}"""


def lane_by_lane(scalar: str) -> str | None:
    """The template that calls this one on each lane, if it takes and gives only elements."""
    if not (found := _ELEMENTWISE.search(scalar)):
        return None
    result, name, parameters = found.groups()
    pairs = map(str.split, parameters.split(", "))
    arguments = ", ".join(x if kind == "T" else f"{x}[lane]" for kind, x in pairs)
    return _LOOP.format(result=result, name=name, parameters=parameters, arguments=arguments)


def rewrite(template: str, bits: int) -> str:
    """The same routine, for a scalar of a type that C does not promote."""
    tokens = _Tokens(template)
    for k in tokens.where({"opc_splat_V"}):
        _drop_splat(tokens, k)
    for k in tokens.where(_COMPARISONS):
        _make_mask(tokens, k, "-" if bits == 32 else "-(M)")
    for k in tokens.where({"V", "M", "U"}):
        if tokens[k - 1] == "(" and tokens[k + 1] == ")":
            _keep_bits(tokens, k)
    return tokens.text()


class _Tokens:
    """C text, of which each token can be printed differently. Indexing gives the original."""

    def __init__(self, text: str) -> None:
        self._words: list[str] = []
        self._gaps = [""]
        for token in _TOKEN.findall(text):
            if token[0].isspace() or token.startswith(("/*", "#")):
                self._gaps[-1] += token
            else:
                self._words.append(token)
                self._gaps.append("")
        self.printed = [*self._words, ""]

    def __getitem__(self, k: int) -> str:
        return self._words[k]

    def text(self) -> str:
        return "".join(gap + word for gap, word in zip(self._gaps, self.printed, strict=True))

    def where(self, words: set[str]) -> Iterator[int]:
        return (k for k, word in enumerate(self._words) if word in words)

    def boundary(self, k: int, step: int, ends: set[str]) -> int:
        """The nearest of `ends` to that side of `k`, or else the bracket that is around `k`."""
        depth = 0
        while True:
            k += step
            depth += step * _DEPTH.get(self[k], 0)
            if depth < 0 or (depth == 0 and self[k] in ends):
                return k

    def closing(self, k: int) -> int:
        return self.boundary(k, 1, set())

    def wrap(self, first: int, last: int, before: str, after: str) -> None:
        self.printed[first] = before + self.printed[first]
        self.printed[last] += after

    def drop(self, *indices: int) -> None:
        for k in indices:
            self.printed[k] = ""


def _drop_splat(tokens: _Tokens, k: int) -> None:
    """An argument or an initialiser converts by itself."""
    end = tokens.closing(k + 1)
    is_first_argument = tokens[k - 1] == "(" and tokens[k - 2].startswith("opc_")
    if (is_first_argument or tokens[k - 1] in ",=") and tokens[end + 1] in ",);":
        tokens.drop(k, k + 1, end)
    else:
        tokens.printed[k] = "(T)"
        if end == k + 3:
            tokens.drop(k + 1, end)


def _make_mask(tokens: _Tokens, k: int, negation: str) -> None:
    left, right = (tokens.boundary(k, step, _WEAKER) for step in (-1, 1))
    before, after = tokens[left], tokens[right]
    is_tested = before == "(" and tokens[left - 1] in _TESTS and after in ",)"
    if is_tested or after == "?" or before == after == ";":
        return
    if before + after == "()" and not tokens[left - 1].isidentifier():
        tokens.wrap(left, right, negation, "")
    else:
        tokens.wrap(left + 1, right - 1, f"{negation}(", ")")


def _keep_bits(tokens: _Tokens, k: int) -> None:
    first = last = k + 2
    if tokens.printed[first].startswith("-") and tokens[first] == "(" and tokens[k] == "M":
        tokens.drop(k - 1, k, k + 1)  # It is a mask already.
        return
    if tokens[last] != "(" and tokens[last + 1] == "(":
        last += 1
    last = tokens.closing(last) if tokens[last] == "(" else last
    tokens.printed[k - 1], tokens.printed[k + 1] = "__builtin_bit_cast(", ", "
    if tokens.printed[first] == "(":
        tokens.drop(first)
    else:
        tokens.printed[last] += ")"
