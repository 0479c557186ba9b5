"""`tirx.trace`, `tirx.compile` and `tirx.run`, for a program of any engine."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal

from tirx.diagnostics import TirxError, error
from tirx.diagnostics.diagnostic import entry_point
from tirx.driver import executable
from tirx.driver.executable import Executable
from tirx.driver.lowering import Portable, Trace
from tirx.driver.result import Result
from tirx.engines import Compilation, compilation_of, engine_of
from tirx.transform import Pass


@entry_point
def trace(program: Any, target: object = None, *, pipeline: Iterable[Pass] | None = None) -> Trace:
    """Lower `program` and keep the result of every pass, and of every step of its schedule."""
    return compilation_of(program, target=target, pipeline=pipeline).trace


@entry_point
def compile(
    program: Any,
    target: object = None,
    *,
    pipeline: Iterable[Pass] | Literal["tirx"] | None = None,
    check: bool = True,
) -> Executable:
    """Lower `program` and generate its code. `target` defaults to "cuda" if it has kernels.

    A fault that is sure to happen is raised, unless `check` is off.
    """
    passes = None if pipeline == "tirx" else pipeline  # TVM's name for the default
    compilation = compilation_of(program, target=target, pipeline=passes, history=False)
    compilation.trace  # noqa: B018  (what cannot be lowered is the first thing to say)
    if check and (faults := compilation.faults(round_sizes=True)):
        raise TirxError(*faults)
    return compilation.executable


@lru_cache(maxsize=32)
def _compilation(program: Any) -> Compilation:
    return compilation_of(program)


@entry_point
def run(
    program: Any,
    *args: Any,
    device: str = "auto",
    max_steps: int | None = None,
    sanitize: bool = True,
    profile: bool = False,
    **keywords: Any,
) -> Result:
    """Run `program` on arrays, which it writes in place. Findings are returned, not raised.

    `device` is "sim", "ptx", "cpu", "cuda", or "auto" for the real one if this machine has it. The
    rest is for the simulator: a bound on its work, if any; whether it looks for races,
    uninitialized reads and index overflows; and whether it fills in `Result.profile`. Any other
    keyword is a stencil's.
    """
    options: dict[str, Any] = {"max_steps": max_steps, "sanitize": sanitize, "profile": profile}
    engine = engine_of(program)
    if keywords and not isinstance(program, Portable):
        raise error("bad-call", f"`tirx.run` has no option `{min(keywords)}`")
    if engine.dialect.is_native:
        return executable.run(program, *args, device=device, **options, **keywords)
    return _compilation(engine.program_in(program)).run(*args, device=device, **options)
