"""What the checker, the editor, the explorer and the command know of a compiler."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tirx import ir
from tirx.diagnostics import Diagnostic, Location, error
from tirx.diagnostics.python_errors import diagnose
from tirx.script.dialects import Dialect

if TYPE_CHECKING:
    from tirx.backend.cuda.ptx.descriptions import Helper
    from tirx.driver.executable import Executable
    from tirx.driver.lowering import Stage, Trace
    from tirx.driver.replay import Replay
    from tirx.driver.result import Result
    from tirx.transform import Pass


@dataclass(frozen=True)
class Options:
    """`arch` is the user's choice, and goes before the one that a kernel names or needs."""

    target: object = None
    prefers: str | None = None  # "cuda" or "cpu", for a program that has a form for each
    arch: str = ""
    usual_arch: str = ""  # for a kernel that any GPU can run; by default, this machine's
    pipeline: Iterable[Pass] | None = None
    history: bool = True  # whether the steps of a schedule are stages


@dataclass(frozen=True)
class TensorDescription:
    """A tensor, in the words of the engine that declared it."""

    name: str
    loc: Location | None
    type: str
    scope: str
    layout: str = ""  # empty if it is row-major
    align: int = 0


class Engine(ABC):
    """A compiler that builds the files of one dialect."""

    dialect: Dialect
    title: str

    @abstractmethod
    def activate(self, loc: Location | None = None) -> None:
        """Make it ready. If it cannot be used, raise a `TirxError` at `loc` that says why."""

    @property
    @abstractmethod
    def version(self) -> str: ...

    @property
    def label(self) -> str:
        return f"{self.title} {self.version}"

    @abstractmethod
    def program_in(self, value: object) -> Any:
        """The function or module that `value` is or wraps, if it is this engine's; else None."""

    @abstractmethod
    def compilation(self, program: Any, options: Options) -> Compilation: ...

    @abstractmethod
    def language(self, module: str) -> Any:
        """For an editor: what a module such as `T` holds, by its full name; None for any other."""

    @property
    def has_ptx_table(self) -> bool:
        """Whether its `T.ptx` takes an instruction's modifiers as attributes."""
        return True

    def diagnose(self, problem: BaseException, fallback: Location | None) -> tuple[Diagnostic, ...]:
        """Describe what was raised while a file was being built."""
        return diagnose(problem, fallback)

    def cause(self, problem: BaseException) -> BaseException:
        """What its parser met, where it raises an error of its own for that."""
        return problem

    def recovering(self) -> AbstractContextManager[None]:
        """Inside this and `collecting()`, a kernel's parser goes on after an error."""
        return nullcontext()


class Compilation(ABC):
    """One program on its way to one target. Each part is worked out when it is first used."""

    engine: Engine
    name: str
    loc: Location | None
    target: ir.Target

    is_broken = False  # some of it could not be built, which has been reported
    is_scheduled = False  # a schedule made it, so it has no `def`
    is_private = False  # only another program can call it

    @abstractmethod
    def stages(self) -> Iterator[Stage]:
        """Each in turn, so that a caller keeps those before a pass that fails."""

    @property
    @abstractmethod
    def model(self) -> ir.IRModule:
        """The program in our IR, with the user's names and lines: what is checked and simulated."""

    @property
    @abstractmethod
    def trace(self) -> Trace: ...

    @property
    @abstractmethod
    def executable(self) -> Executable: ...

    @abstractmethod
    def faults(self, *, hints: bool = False, round_sizes: bool = False) -> list[Diagnostic]:
        """What the checker finds."""

    @abstractmethod
    def diagnostics(self) -> Iterable[Diagnostic]:
        """All that `tirx check` says of it: its faults, and what goes wrong in lowering it."""

    @abstractmethod
    def locations(self) -> Iterable[Location]:
        """Where its parts are written, those of the function that a call runs first."""

    @abstractmethod
    def tensors(self) -> Iterable[TensorDescription]: ...

    @abstractmethod
    def helpers(self) -> list[tuple[Helper, list[Location | None]]]:
        """The functions of inline PTX in its CUDA, each with its calls."""

    @abstractmethod
    def as_file(self, stage: Stage) -> str:
        """A stage's text, with the imports that it needs."""

    def builder_program(self, whole: bool = False) -> str:
        """The calls of the builder that its entry, or its `whole` module, was turned into."""
        raise error("bad-usage", f"{self.engine.title} does not turn a function into a program")

    def require_runnable(self, device: str) -> None:
        """Raise now what a run is sure to raise, before any inputs are made for it."""
        return

    def run(self, *args: Any, **options: Any) -> Result:
        return self.executable.run(*args, **options)

    def replay(self, args: Sequence[Any]) -> Replay:
        """A simulation on copies of `args`, for the debugger and the explorer's pictures."""
        return self.executable.replay(args)

    @cached_property
    def _places(self) -> set[Location]:
        return {step for loc in self.locations() for step in loc.chain()}

    def has_code_from(self, place: Location) -> bool:
        return any(map(place.contains, self._places))
