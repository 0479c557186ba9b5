"""What `web/debugger.js` draws of a stopped run, and the answers to its questions."""

from collections.abc import Mapping
from typing import Any

from tirx.debugger.breakpoints import Breakpoint
from tirx.debugger.expressions import evaluate, parse
from tirx.debugger.inspection import across, as_matrix, text_of, type_of, variables
from tirx.debugger.origins import Origin, Origins
from tirx.debugger.pictures.grids import LANES_IN_A_ROW, Grid, lanes_grid, matrix_element, matrix_of
from tirx.debugger.session import Session
from tirx.debugger.storage import Region
from tirx.debugger.watches import Watch
from tirx.diagnostics import Diagnostic, TirxError
from tirx.engines import Compilation
from tirx.view.channel import Json
from tirx.view.origins import descendant, open_some, origin_data
from tirx.view.page import SourceEncoder, with_lines
from tirx.view.sources import sources_of

_STOPPED = {"breakpoint": "At a breakpoint", "pause": "Paused", "entry": "At the start"}


def status_of(session: Session) -> str:
    pause, scene = session.pause, session.scene
    if session.is_over:
        count = len(session.outcome()[0])
        return f"The run has ended, with {count or 'no'} finding{'s' * (count != 1)}."
    who = scene.describe(pause.thread)
    if pause.reason == "data breakpoint":
        return f"{pause.text[0].upper()}{pause.text[1:]}."
    what = (
        f"At a finding, `{pause.finding.code}`"
        if pause.finding
        else _STOPPED.get(pause.reason, "Stopped")
    )
    return f"{what}, in {who}" + ", which has ended" * (not scene.frames()) + "."


def findings_at(session: Session) -> list[Diagnostic]:
    """The one that it is stopped at, or all those of a run that is over."""
    return session.outcome()[0] if session.is_over else [*filter(None, [session.pause.finding])]


class Inspector:
    """Keeps what the reader has chosen to look at."""

    def __init__(self, compilation: Compilation, session: Session) -> None:
        self.name, self.session = compilation.name, session
        self.sources = sources_of(compilation.locations())
        self.depth, self.expression = 0, ""
        self._origins = Origins(session.symbols, session.max_steps)
        self._origin: Origin | None = None

    def forget(self) -> None:
        """The run has moved."""
        self.depth, self._origin = 0, None

    def value(self, expression: str) -> Any:
        return evaluate(parse(expression), self.session.scene.frame(self.depth))

    def show(self, expression: str) -> None:
        if expression.strip():
            self.value(expression)
        self.expression, self._origin = expression.strip(), None

    def origin(self, expression: str) -> Origin:
        return self.origin_of(self.value(expression))

    def origin_of(self, value: object) -> Origin:
        return self._origins.of_value(value, self.session.pause)

    def answer(self, question: Mapping[str, Any]) -> Json:
        session, encoder = self.session, SourceEncoder(self.sources)
        match question:
            case {"do": "open", "path": list(path)} if self._origin:
                open_some(found := descendant(self._origin, path), 20, replays=1)
                return origin_data(found, encoder.row)
            case {"do": "show", "expression": str(expression)}:
                self.show(expression)
            case {"do": "why", "expression": str(expression)}:
                self._origin = self.origin(expression)
            case {"do": "why", "cell": [int(row), int(column)]}:
                self._origin = self.origin_of(self._cell(row, column))
            case {"do": "watch", "expression": str(expression)}:
                session.watches.append(Watch.on(self.value(expression)))
            case {"do": "unwatch", "at": int(at)}:
                del session.watches[at : at + 1]
            case {"do": "frame", "depth": int(depth)}:
                self.depth = depth
            case {"do": "choose"}:
                position = (question.get(each) for each in ("block", "warp", "lane"))
                session.choose(
                    question["thread"]
                    if "thread" in question
                    else session.scene.thread_at(*position)
                )
                self.forget()
            case {"do": "break", "row": int(row)}:
                line = session.symbols.line_for(*self.sources.places[row])
                texts = (str(question.get(each, "")) for each in ("condition", "log"))
                session.breakpoints[line] = Breakpoint.at(line, *texts)
            case {"do": "unbreak", "row": int(row)}:
                session.breakpoints.pop(self.sources.places[row], None)
        return self.data()

    def _matrix(self, region: Region) -> Region:
        tile = as_matrix(region, self.session.scene.frame(self.depth))
        return region.seen_as(tile) if tile else region

    def _cell(self, row: int, column: int) -> Any:
        value = self.value(self.expression)
        if isinstance(value, Region) and value.shape:
            return matrix_element(self._matrix(value), row, column)
        scene = self.session.scene
        lanes = scene.lanes(scene.frame(self.depth))
        frame = next(iter(lanes[row * LANES_IN_A_ROW + column :]), None)
        return frame and evaluate(parse(self.expression), frame)

    def _shown(self) -> Json:
        scene = self.session.scene
        try:
            value = self.value(self.expression)
        except TirxError as problem:
            return {
                "expression": self.expression,
                "text": problem.diagnostics[0].sentence,
                "grid": None,
            }
        grid: Grid | None = None
        if isinstance(value, Region) and value.shape:
            value = self._matrix(value)
            text, grid = type_of(value), matrix_of(value) if all(value.shape) else None
        else:
            text = text_of(value)
            if not scene.moment.launch.is_host:
                grid = lanes_grid(
                    across(parse(self.expression), scene.lanes(scene.frame(self.depth)))
                )
        return {"expression": self.expression, "text": text, "grid": grid and vars(grid)}

    def data(self) -> Json:
        session, encoder = self.session, SourceEncoder(self.sources)
        scene, pause = session.scene, session.pause
        frames, rows = scene.frames(), self.sources.rows
        if self._origin:
            open_some(self._origin, 40, replays=2)
        data = {
            "view": "debugger",
            "name": self.name,
            **encoder.source(),
            "status": status_of(session),
            "isOver": session.is_over,
            "isRace": pause.other_access is not None,
            "findings": list(map(encoder.note, findings_at(session))),
            "chosen": None if scene.moment.launch.is_host else scene.position,
            "depth": self.depth,
            "frames": [{"name": each.name, "row": encoder.row(each.loc)} for each in frames],
            "breakpoints": [
                {
                    "row": rows[line],
                    "condition": each.texts[0],
                    "log": each.texts[1],
                    "problem": each.problem,
                }
                for line, each in session.breakpoints.items()
                if line in rows
            ],
            "watches": [each.value.name for each in session.watches],
            "variables": [
                {"name": each.name, "text": each.text, "type": each.type}
                for each in (variables(scene.frame(self.depth)) if frames else ())
            ],
            "warps": [
                {
                    "thread": each.thread,
                    "name": each.name,
                    "row": encoder.row(each.loc),
                    "line": each.loc and each.loc.line,
                    "wait": each.wait,
                    "isChosen": each.thread == pause.thread,
                }
                for each in scene.warps()
            ],
            "mbarriers": [
                {"name": name, **state._asdict()} for name, state in scene.mbarriers(pause.thread)
            ],
            "inFlight": [
                {
                    "text": f"{each.what}, from {scene.describe(each.thread)}",
                    "row": encoder.row(each.loc),
                    "line": each.loc and each.loc.line,
                }
                for each in scene.moment.in_flight[:64]
            ],
            "shown": self._shown() if self.expression and frames else None,
            "origin": self._origin and origin_data(self._origin, encoder.row),
        }
        return with_lines(data | {"chains": list(encoder.chains)}, encoder.lines)
