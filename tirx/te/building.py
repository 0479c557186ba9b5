"""`tirx.lower` and `tirx.build`."""

import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import cache
from types import SimpleNamespace
from typing import Any

from tirx import ir
from tirx.diagnostics import TirxError, caller_location, error
from tirx.diagnostics.collection import collection
from tirx.diagnostics.diagnostic import entry_point
from tirx.driver.executable import Executable
from tirx.driver.lowering import as_module
from tirx.driver.result import Result, raising
from tirx.engines.calls import compile
from tirx.ir.node import set_field
from tirx.ir.traversal import deep_recursion
from tirx.script.ir_builder.builder import recorded
from tirx.target import Target
from tirx.te.flat import flatten_arguments, name_repeats
from tirx.te.loops import function_of
from tirx.te.schedule import Schedule, create_schedule
from tirx.te.tensors import Tensor

History = list[tuple[str, str, ir.IRModule]]


def _with_history(
    function: ir.Function, before: Callable[[], History], name: str, summary: str
) -> ir.IRModule:
    module = ir.IRModule((function,))
    set_field(module, "history", lambda: [*before(), (name, summary, module)])
    return module


def _scheduled(schedule: Schedule, args: Any, name: str) -> ir.IRModule:
    """The loops, with every tensor still in its own shape."""
    if not isinstance(args, list | tuple) or not all(isinstance(arg, ir.Var) for arg in args):
        raise error(
            "bad-call", "the arguments are a list of tensors and variables, such as `[A, B]`"
        )
    if len(set(args := list(args))) != len(args):
        raise error("bad-call", "an argument is given twice")
    (*earlier, last), loc = schedule._steps, caller_location()
    with deep_recursion():
        function = function_of(last.plans, args, name, loc)
    ir.verify(function)

    def steps() -> Iterator[tuple[str, str, ir.IRModule]]:
        for step in earlier:
            with suppress(TirxError), deep_recursion():  # a later primitive makes it legal
                made = function_of(step.plans, args, name, loc)
                yield step.name, step.summary, ir.IRModule((made,))

    return recorded(_with_history(function, cache(lambda: list(steps())), last.name, last.summary))


@entry_point
def lower(
    inp: Any, args: Any = None, name: str = "main", binds: Any = None, simple_mode: bool = False
) -> ir.IRModule:
    """A schedule's loops, as a module in classic TVMScript. `args` are what it is called with."""
    if not isinstance(inp, Schedule):
        return as_module(inp)
    if binds:
        raise error("not-supported", "`binds` is not supported")
    loops = _scheduled(inp, args, name)
    assert loops.history
    with deep_recursion():
        flat = name_repeats(flatten_arguments(loops.entry))
    summary = "Index each argument through a flat alias, and name repeated arithmetic."
    return _with_history(flat, loops.history, "flat_aliases", summary)  # type: ignore[arg-type]


@entry_point
def create_prim_func(args: Sequence[ir.Var], index_dtype_override: Any = None) -> ir.Function:
    """The loops of these tensors with no schedule, as a function that takes them all."""
    computed = [arg for arg in args if isinstance(arg, Tensor) and arg.op.body]
    return _scheduled(create_schedule(computed), args, "main").entry


class PassContext(nullcontext[None]):
    """Options for classic TVM's passes. None of them changes a result, so they are not used."""

    def __init__(
        self, opt_level: int = 2, *passes: Any, config: Any = None, **options: Any
    ) -> None:
        super().__init__()
        if (config or {}).get("tir.add_lower_pass"):
            raise error("not-supported", "passes of one's own are not supported here")


class Built:
    """What `tirx.build` gives. Call it with arrays, which it writes in place."""

    def __init__(self, module: ir.IRModule, target: object) -> None:
        self._module, self._target = module, target
        self._executables: dict[str, Executable] = {}
        hosts = [each.name for each in module.functions]
        self.entry_name = "main" if "main" in hosts else hosts[0]
        if not collection.get():  # a file that is being checked has its faults found anyway
            self[self.entry_name]

    def __getitem__(self, name: str) -> Executable:
        if name not in self._executables:
            chosen = self._module[name]
            helpers = (
                f.with_attr("tirx.private", True) for f in self._module.functions if f is not chosen
            )
            is_alone = not ir.contains(chosen, ir.FunctionName)
            module = ir.IRModule((chosen,) if is_alone else (chosen, *helpers))
            self._executables[name] = compile(module, self._target)
        return self._executables[name]

    def __call__(self, *args: Any) -> Result:
        return self[self.entry_name](*args)

    get_function = __getitem__

    @property
    def entry_func(self) -> Executable:
        return self[self.entry_name]

    def get_source(self, fmt: str = "") -> str:
        """The generated C or CUDA; or "ptx" or "sass"."""
        return self[self.entry_name].source(fmt if fmt in ("ptx", "sass") else None)

    @property
    def imported_modules(self) -> list["Built"]:
        return [self]

    def time_evaluator(
        self, func_name: str, dev: Any = None, number: int = 10, repeat: int = 1, **_: Any
    ) -> Callable[..., Any]:
        """Gives a function that times calls. Its result's `device` says what ran them."""

        def measure(*args: Any) -> Any:
            def run(*args: Any) -> Result:
                return raising(self[func_name].run(*args))

            device = run(*args).device
            calls = number if device in ("cpu", "cuda") else 1
            times = [
                statistics.fmean(run(*args).seconds for _ in range(calls)) for _ in range(repeat)
            ]
            if device not in ("cpu", "cuda"):
                warnings.warn("this is the simulator's time, and no device's", stacklevel=2)
            figures = {"mean": statistics.fmean(times), "median": statistics.median(times)}
            return SimpleNamespace(
                device=device, results=times, min=min(times), max=max(times), **figures
            )

        return measure


@entry_point
def build(
    inputs: Any,
    args: Any = None,
    target: object = None,
    target_host: object = None,
    name: str = "default_function",
    binds: Any = None,
) -> Built:
    """Compile a schedule, a function or a module."""
    if binds:
        raise error("not-supported", "`binds` is not supported")
    if not isinstance(inputs, Schedule) and isinstance(args, str | dict | ir.Target):
        target = args
    module = (
        _scheduled(inputs, args, name)
        if isinstance(inputs, Schedule)
        else as_module(inputs, target)
    )
    return Built(module, None if target is None else Target(target))
