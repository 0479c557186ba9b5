"""A simulated run that can be made again, and then does exactly the same."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tirx import ir
from tirx.diagnostics import Diagnostic
from tirx.driver.arguments import bind
from tirx.driver.arrays import copies
from tirx.sim import Launcher, simulate
from tirx.sim.core.machine import Observer


class Placement(NamedTuple):
    """What a model leaves out of a tensor: who holds each element, or where in tensor memory."""

    layout: ir.StridedLayout
    address: ir.Expr | None = None  # in tensor memory


@dataclass(frozen=True, eq=False)
class Replay:
    """`module` is in the core language, and `args` are never written."""

    module: ir.IRModule
    args: Sequence[Any]
    launcher: Callable[[], Launcher] = Launcher
    placements: Mapping[ir.Tensor, Placement] = field(default_factory=dict)
    batch_bytes: int | None = None

    def __post_init__(self) -> None:
        bind(self.module, self.args)

    @property
    def runs_ptx(self) -> bool:
        return self.launcher is not Launcher

    def run(
        self,
        observer: Observer,
        *,
        sanitize: bool = False,
        max_steps: int | None = None,
        args: Sequence[Any] | None = None,
    ) -> list[Diagnostic]:
        """`args` are copies of its own, for a caller that wants to see them afterwards."""
        with bind(self.module, args or copies(self.args)).on_host() as values:
            return simulate(
                self.module,
                values,
                launcher=self.launcher(),
                max_steps=max_steps,
                sanitize=sanitize,
                observers=[observer],
                batch_bytes=self.batch_bytes,
            )
