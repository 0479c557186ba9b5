"""`tirx.explore`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tirx import ir
from tirx.diagnostics import TirxError, error
from tirx.diagnostics.diagnostic import entry_point
from tirx.driver.executable import run
from tirx.driver.lowering import Program, as_module, target_for
from tirx.driver.samples import Sample, at_random
from tirx.sim import DEFAULT_STEPS
from tirx.transform import Pass
from tirx.view import page
from tirx.view.model import Exploration, examine, report_run

_GLANCE = DEFAULT_STEPS // 10  # looking at a kernel should take seconds at most


class Explorer:
    """A compilation to look through. It displays itself in a notebook."""

    def __init__(self, found: Exploration) -> None:
        self._found = found

    @entry_point
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page that needs no network and no Python."""
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(page.document(self._found, repr(self)), "utf-8", "replace")
        except OSError as problem:
            raise error("no-file", f"cannot write `{path}`: {problem.strerror}") from None

    def _repr_html_(self) -> str:
        return page.fragment(self._found, repr(self))

    def __repr__(self) -> str:
        found = self._found
        lines = [f"{found.name}, for {found.target}"]
        for step in found.steps[1:]:
            change = f"+{step.count('+')} -{step.count('-')}"
            lines.append(f"  {step.stage.name:<22} {change:<9} {step.stage.summary}")
        lines += map(str, found.problems)
        if found.run:
            lines += [str(found.run.result), *map(str, found.run.result.findings)]
        return "\n".join(lines)


def add_run(found: Exploration, module: ir.IRModule, sample: Sample, device: str) -> None:
    if found.executable:
        result = found.executable.run(*sample.args, device=device, max_steps=_GLANCE)
    else:  # a program that does not compile can still be simulated
        result = run(module, *sample.args, device="sim", max_steps=_GLANCE)
    found.run = report_run(module, sample, result)


@entry_point
def explore(
    program: Program,
    *args: Any,
    target: object = None,
    pipeline: Iterable[Pass] | None = None,
    device: str = "auto",
    sizes: Mapping[str, float] | None = None,
) -> Explorer:
    """Lower, compile and run `program`, and show every step.

    It runs on copies of `args`, or else on random inputs, whose dynamic sizes `sizes` can set.
    """
    module = as_module(program)
    found = examine(module, target_for(module, target), pipeline)
    try:
        sample = Sample(_copies(args), "as given") if args else at_random(module.entry, sizes or {})
        add_run(found, module, sample, device)
    except TirxError as problem:
        found.problems += [each for each in problem.diagnostics if each not in found.problems]
    return Explorer(found)


def _copies(args: Sequence[Any]) -> list[Any]:
    copies = {id(arg): _copy(arg) for arg in args}  # the same array twice stays one array
    return [copies[id(arg)] for arg in args]


def _copy(arg: Any) -> Any:
    """An array keeps its strides, which a layout may require."""
    if not hasattr(arg, "__dlpack__"):
        return arg
    array = arg if isinstance(arg, np.ndarray) else np.from_dlpack(arg, device="cpu")
    if not array.size or min(array.strides, default=0) < 0:
        return array.copy()
    reach = sum((n - 1) * step for n, step in zip(array.shape, array.strides, strict=True))
    made: Any = np.ndarray(
        array.shape, array.dtype, bytearray(reach + array.itemsize), strides=array.strides
    )
    made[...] = array
    return made
