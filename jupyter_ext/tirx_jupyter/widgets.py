"""Controls that recompile and rerun.

The explorer is an output of its own, and no widget, so a saved notebook keeps it.
"""

import html
import inspect
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import tirx
from tirx import ir
from tirx.backend.cuda.runtime import default_arch, find_cupy
from tirx.diagnostics import TirxError, error
from tirx.diagnostics.python_errors import diagnose
from tirx.driver.lowering import Portable
from tirx.engines import compilation_of, program_in
from tirx.transform import Pass, default_pipeline

_ARCHITECTURES = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100a", "sm_120")
_OPTIONAL = ("narrow_indices", "simplify", "vectorize", "common_subexpressions", "dead_code")


def controls(
    program: Any,
    /,
    *,
    sizes: Mapping[str, float] | None = None,
    expect: Callable[..., Any] | None = None,
    passes: tuple[Pass, ...] | list[Pass] = (),
    **parameters: Any,
) -> None:
    """Explore `program`, with controls for the architecture, the device and the passes.

    It may be a factory or a `@T.jit` function. Each of its `parameters` then gets a control: a list
    gives a menu, and a number or a bool is the first value. Your own `passes` run first.
    """
    try:
        import ipywidgets
    except ImportError:
        hint = 'install them with `pip install "tirx-studio[lab]"`'
        raise error("no-widgets", "controls need ipywidgets", help=hint) from None
    _Panel(ipywidgets, program, parameters, passes, {"sizes": sizes, "expect": expect}).show()


class _Panel:
    def __init__(
        self,
        widgets: Any,
        program: Any,
        parameters: Mapping[str, Any],
        passes: tuple[Pass, ...] | list[Pass],
        options: dict[str, Any],
    ) -> None:
        self.widgets, self.own_passes, self.options = widgets, list(passes), options
        self.make = getattr(program, "specialize", program)
        is_built = program_in(program) is not None and not isinstance(program, Portable)
        is_built |= not callable(self.make)
        if is_built and parameters:
            raise error("bad-call", "only a factory or a `@T.jit` function takes parameters")
        self.make = (lambda: program) if is_built else self.make
        plain = (bool, int, float)
        defaults = {
            name: param.default
            for name, param in inspect.signature(self.make).parameters.items()
            if isinstance(param.default, plain)
        }
        self.parameters = {
            name: self._control(name, value)
            for name, value in (defaults | dict(parameters)).items()
        }
        self.key = uuid.uuid4().hex
        first = compilation_of(self._program())
        self.target, self.is_ours = first.target, first.engine.dialect.is_native
        usual = self.target.arch or default_arch()
        self.arch = self._control("architecture", sorted({*_ARCHITECTURES, usual}, key=_age))
        self.arch.value = usual
        on_gpu = ["sim", "ptx", *["cuda"] * bool(find_cupy())]
        devices = on_gpu if self.target.kind == "cuda" else ["sim", "cpu"]
        self.device = self._control("device", ["auto", *devices])
        names = [*(each.name for each in passes), *(_OPTIONAL if self.is_ours else ())]
        self.passes = {name: self._control(name, True) for name in names}

    def _control(self, name: str, value: Any) -> Any:
        look = {
            "description": name,
            "style": {"description_width": "initial"},
            "layout": {"width": "auto", "margin": "2px 16px 2px 0"},
        }
        if isinstance(value, bool):
            return self.widgets.Checkbox(value, indent=False, **look)
        if isinstance(value, int | float):
            kind = self.widgets.IntText if isinstance(value, int) else self.widgets.FloatText
            look["layout"] = {"width": f"{len(name) + 14}ch", "margin": "2px 16px 2px 0"}
            return kind(value, **look)
        choices = list(value) if isinstance(value, list | tuple | range) else [value]
        return self.widgets.Dropdown(options=[(str(each), each) for each in choices], **look)

    def _program(self) -> Any:
        made = self.make(**{name: w.value for name, w in self.parameters.items()})
        return made.module() if isinstance(made, Portable) else made

    def _output(self) -> dict[str, str]:
        try:
            arch = self.arch.value if self.target.kind == "cuda" else ""
            target = ir.Target(self.target.kind, arch, self.target.fast_math)
            usual = default_pipeline(target)
            chosen = [
                each
                for each in (*self.own_passes, *usual)
                if each.name not in self.passes or self.passes[each.name].value
            ]
            explorer = tirx.explore(
                self._program(),
                target=target,
                pipeline=None if chosen == usual else chosen,
                device=self.device.value,
                **self.options,
            )
        except Exception as problem:  # a widget's callback has nowhere to show a traceback
            text = str(TirxError(*diagnose(problem, None)))
            return {"text/html": f"<pre>{html.escape(text)}</pre>", "text/plain": text}
        return {"text/html": explorer.html(self.key), "text/plain": repr(explorer)}

    def show(self) -> None:
        from IPython.display import display

        is_for_gpu = self.target.kind == "cuda"
        rows = [
            [*self.parameters.values(), *[self.arch] * is_for_gpu, self.device],
            list(self.passes.values()),
        ]
        wrapping = {"flex_flow": "row wrap"}
        display(self.widgets.VBox([self.widgets.HBox(row, layout=wrapping) for row in rows]))
        output = display(self._output(), raw=True, display_id=True)
        for control in (each for row in rows for each in row):
            control.observe(lambda _: output.update(self._output(), raw=True), "value")


def _age(arch: str) -> tuple[int, str]:
    return int(arch[3:].rstrip("af")), arch
