"""How large things may be, as docs/limits.md states. Each is far above real use."""

from opc.runtime.errors import LimitError

RANK = 64
OPERATIONS = 200_000
UNROLLED_BRANCHES = 256
NESTED_LOOPS = 12
NESTED_BODIES = 56
ITEMS = 10_000_000
TEXT_BYTES = 512 << 20
NESTING = 64
SPEC_LENGTH = 4096
SIZE_TERMS = 10_000
SIZE_FACTORS = 1_000
SIZE_LENGTH = 100_000


def check_rank(rank: int, what: str) -> None:
    if rank > RANK:
        raise LimitError(
            f"{what} would have more than the {RANK} axes that NumPy allows; merge some"
        )


def check_operations(count: int) -> None:
    if count > OPERATIONS:
        raise LimitError(
            f"a graph may have {OPERATIONS:,} operations, and this one has more. A loop that needs "
            "Python's own values is unrolled, so loop outside, or work on whole axes"
        )


def check_steps(count: int) -> None:
    if count > OPERATIONS:
        raise LimitError(
            f"a call may have {OPERATIONS:,} reads, writes and calls of Python's own state, and "
            "this one has more. An unrolled loop has them for each iteration, so loop outside, or "
            "keep the values in an array"
        )


def check_loops(depth: int) -> None:
    if depth > NESTED_LOOPS:
        raise LimitError(
            f"compiled loops may nest {NESTED_LOOPS} deep, and this one is deeper; merge some, or "
            "work on whole axes"
        )


def check_items(count: int) -> None:
    if count > ITEMS:
        raise LimitError(
            f"an iterator that a traced function hands to native code may have {ITEMS:,} items, "
            "and this one has more; shorten it with itertools.islice, or make the array outside"
        )


def check_text(length: int, name: str) -> None:
    if length > TEXT_BYTES:
        raise LimitError(
            f"{name} is longer than the {TEXT_BYTES >> 20} MiB that IR text may be; pass large "
            "constants as arguments, or keep the program with Program.save"
        )


def too_deep(what: str) -> LimitError:
    return LimitError(f"{what} is nested too deeply: the limit is {NESTING} levels")


def too_intricate() -> LimitError:
    return LimitError(
        f"a size or an index has grown past {SIZE_TERMS:,} terms, {SIZE_FACTORS:,} factors in a "
        f"term, {SIZE_LENGTH:,} characters or {NESTING} nested divisions; make the sizes static, "
        "or do that arithmetic outside"
    )
