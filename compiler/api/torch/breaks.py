"""Reads from Dynamo's own records what it ran in Python, and so gave to no backend."""

from __future__ import annotations

from collections.abc import Iterator

from torch._dynamo import convert_frame, utils
from torch._dynamo.utils import CompilationMetrics
from torch._guards import CompileContext

_LIMIT = "Dynamo recompile limit exceeded"


def noted() -> Iterator[tuple[object, str, str, str]]:
    """Each record since `torch.compiler.reset()`, with what happened, why, and its `file:line`."""
    for each in list(utils.graph_break_reasons):
        line = "".join(f"{frame.filename}:{frame.lineno}" for frame in each.user_stack[-1:])
        yield each, "graph break", _summary(each.reason), line
    functions: dict[str, CompilationMetrics] = {}
    for frame, attempt in _attempts():
        # An attempt that is over the limit does not say which function it was for.
        function = functions.setdefault(frame, attempt)
        name = function.co_name or "a function"
        line = f"{function.co_filename}:{function.co_firstlineno}" if function.co_filename else ""
        if (failure := attempt.fail_reason) and failure.startswith(_LIMIT):
            guard = (attempt.recompile_reason or "").split(": ", 1)[-1].split("  #")[0]
            reason = f"new kinds of call run in Python. The last guard to fail was {guard.strip()}"
            yield attempt, f"recompile limit of {name}", _summary(reason), line
        elif failure:
            if attempt.fail_user_frame_filename:
                line = f"{attempt.fail_user_frame_filename}:{attempt.fail_user_frame_lineno}"
            yield attempt, f"skipped frame of {name}", _summary(failure), line


def _attempts() -> list[tuple[str, CompilationMetrics]]:
    """Those at compiling a frame, by its number. A reset keeps them, but starts numbering anew."""
    counts = convert_frame.FRAME_COMPILE_COUNTER
    ids = {f"{frame}/{k}" for frame, count in list(counts.items()) for k in range(count)}
    ids.discard(str(CompileContext.current_compile_id()))
    found = []
    for attempt in reversed(utils.get_compilation_metrics()):
        if attempt.is_forward is not False and attempt.compile_id and not attempt.is_runtime:
            if attempt.compile_id not in ids:
                break
            ids.remove(attempt.compile_id)
            found.append((attempt.compile_id.partition("/")[0], attempt))
    return found[::-1]


def _summary(reason: str) -> str:
    """Dynamo's title and explanation, without its hints."""
    if reason.startswith("generic_jump"):
        return "Data-dependent branching"
    title, *rest = reason.strip().splitlines() or [""]
    details = (line.strip().partition("Explanation: ")[2] for line in rest)
    return ". ".join([title, *filter(None, details)][:2])
