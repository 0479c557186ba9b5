"""Controls that recompile and rerun.

The explorer is an output of its own, and no widget, so a saved notebook keeps it.
"""

import html
import inspect
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import tirx
from tirx import ir
from tirx.backend.cuda.devices import capability_of, default_arch, find_gpu
from tirx.diagnostics import TirxError, error
from tirx.diagnostics.python_errors import diagnose
from tirx.driver.lowering import Portable
from tirx.engines import compilation_of, program_in
from tirx.transform import Pass, default_pipeline

_ARCHITECTURES = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100a", "sm_120")
_OPTIONAL = ("narrow_indices", "simplify", "vectorize", "common_subexpressions", "dead_code")
# Widgets die with their kernel, and JupyterLab then says "Loading widget..." for ever. This takes
# their place, in the output that follows them, whenever they are not on the page and alive.
_WITHOUT_KERNEL = """<style>
body:has(.tirx-controls-{key}:not(.jupyter-widgets-disconnected)) .tirx-saved-{key},
.jp-OutputArea-child:has(+ * .tirx-saved-{key}):not(:has(.tirx-controls-{key})) {{ display: none }}
</style>
<p class="tirx-saved-{key}">Made with {settings}. Run the cell again to change these.</p>
"""


def controls(
    program: Any,
    /,
    *,
    sizes: Mapping[str, float] | None = None,
    expect: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    passes: tuple[Pass, ...] | list[Pass] = (),
    **parameters: Any,
) -> None:
    """Explore `program`, with controls for the architecture, the device and the passes.

    It may be a factory or a `@T.jit` function. Each of its `parameters` then gets a control: a list
    gives a menu, and a number or a bool is the first value. Your own `passes` run first.
    With `expect`, `rtol` and `atol` get controls too; where one is empty, the dtypes decide.
    """
    try:
        import ipywidgets
    except ImportError:
        hint = 'install them with `pip install "tirx-studio[lab]"`'
        raise error("no-widgets", "controls need ipywidgets", help=hint) from None
    options = {"sizes": sizes, "expect": expect}
    tolerances = {"rtol": rtol, "atol": atol} if expect else {}
    _Panel(ipywidgets, program, parameters, passes, options, tolerances).show()


class _Panel:
    def __init__(
        self,
        widgets: Any,
        program: Any,
        parameters: Mapping[str, Any],
        passes: tuple[Pass, ...] | list[Pass],
        options: dict[str, Any],
        tolerances: Mapping[str, float | None],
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
        on_gpu = ["sim", "ptx", *["cuda"] * bool(find_gpu())]
        devices = on_gpu if self.target.kind == "cuda" else ["sim", "cpu"]
        self.device = self._control("device", ["auto", *devices])
        names = [*(each.name for each in passes), *(_OPTIONAL if self.is_ours else ())]
        self.passes = {name: self._control(name, True) for name in names}
        self.tolerances = {name: self._number_box(name, v) for name, v in tolerances.items()}

    def _number_box(self, name: str, value: float | None) -> Any:
        """One that may be left empty."""
        text = "" if value is None else str(value)
        look = _look(name, "18ch")
        return self.widgets.Text(text, placeholder="by dtype", continuous_update=False, **look)

    def _control(self, name: str, value: Any) -> Any:
        look = _look(name)
        if isinstance(value, bool):
            return self.widgets.Checkbox(value, indent=False, **look)
        if isinstance(value, int | float):
            kind = self.widgets.IntText if isinstance(value, int) else self.widgets.FloatText
            return kind(value, **_look(name, f"{len(name) + 14}ch"))
        choices = list(value) if isinstance(value, list | tuple | range) else [value]
        return self.widgets.Dropdown(options=[(str(each), each) for each in choices], **look)

    def _program(self) -> Any:
        made = self.make(**{name: w.value for name, w in self.parameters.items()})
        return made.module() if isinstance(made, Portable) else made

    def _output(self, controls: list[Any]) -> dict[str, str]:
        page, text = self._explored()
        settings = [f"{each.description} = {each.value}" for each in controls if each.value != ""]
        note = _WITHOUT_KERNEL.format(key=self.key, settings=html.escape(", ".join(settings)))
        return {"text/html": note + page, "text/plain": text}

    def _explored(self) -> tuple[str, str]:
        """As HTML, and as plain text."""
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
                **{name: _number_in(box) for name, box in self.tolerances.items()},
            )
        except Exception as problem:  # a widget's callback has nowhere to show a traceback
            text = str(TirxError(*diagnose(problem, None)))
            return f"<pre>{html.escape(text)}</pre>", text
        return explorer.html(self.key), repr(explorer)

    def show(self) -> None:
        from IPython.display import display

        choices = [*self.parameters.values()]
        if self.target.kind == "cuda":
            choices.append(self.arch)
        rows = [[*choices, self.device, *self.tolerances.values()], [*self.passes.values()]]
        wrapping = {"flex_flow": "row wrap"}
        box = self.widgets.VBox([self.widgets.HBox(row, layout=wrapping) for row in rows])
        box.add_class(f"tirx-controls-{self.key}")
        display(box._repr_mimebundle_() | {"text/plain": ""}, raw=True)

        def output() -> dict[str, str]:
            return self._output(rows[0] + [each for each in rows[1] if not each.value])

        shown = display(output(), raw=True, display_id=True)
        for control in (each for row in rows for each in row):
            control.observe(lambda _: shown.update(output(), raw=True), "value")


def _look(name: str, width: str = "auto") -> dict[str, Any]:
    return {
        "description": name,
        "style": {"description_width": "initial"},
        "layout": {"width": width, "margin": "2px 16px 2px 0"},
    }


def _number_in(box: Any) -> Any:
    """What is no number is passed on as it is, to be refused by name."""
    with suppress(ValueError):
        return float(box.value)
    return box.value.strip() or None


def _age(arch: str) -> tuple[int, str]:
    return capability_of(arch), arch
