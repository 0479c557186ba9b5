"""A pause in the protocol's terms: a warp is a thread, and an inlined helper is a frame."""

import os
from collections.abc import Callable
from typing import Any

from tirx.dap.connection import Json
from tirx.debugger.expressions import parse
from tirx.debugger.frames import Frame
from tirx.debugger.inspection import Item, across, generated_variables, lanes_item, variables
from tirx.debugger.origins import Origin
from tirx.debugger.scene import Scene
from tirx.debugger.storage import Region, Scalar
from tirx.diagnostics import Location, error
from tirx.view.origins import story_text, values_text

Items = Callable[[], list[Item]]


def thread_id(thread: int) -> int:
    return thread + 1


class Stacks:
    """Its numbers for frames and variables are good until the run moves."""

    def __init__(self, scene: Scene, first_line: int, first_column: int) -> None:
        self.scene, self._shifts = scene, (1 - first_line, 1 - first_column)
        self._frames: list[Frame | None] = []
        self._children: list[Items] = []
        self._items: dict[tuple[int, str], Item] = {}

    def threads(self) -> list[Json]:
        scene, names = self.scene, {}
        for warp in scene.warps():
            where = f"line {warp.loc.line}" if warp.loc else "ended"
            wait = warp.wait.replace("`", "")
            names[warp.thread] = f"{warp.name} · {where}" + f" · waits: {wait}" * bool(wait)
        chosen, rival = scene.pause.thread, self._rival
        if not scene.moment.launch.is_host:
            names[chosen] = f"{scene.describe(chosen).partition(' of ')[0]} · {names[chosen]}"
        if rival is not None and rival != chosen:
            names[rival] = f"{scene.describe(rival)} · the other side of the race"
        return [{"id": thread_id(thread), "name": name} for thread, name in names.items()]

    @property
    def _rival(self) -> int | None:
        pause = self.scene.pause
        return next(iter(pause.named[1:]), None) if pause.other_access else None

    def stack(self, thread: int) -> list[Json]:
        """A finding's other places follow its thread's own frames, and lead the other thread's."""
        frames, finding = self.scene.frames(thread), self.scene.pause.finding
        stack = [self._frame(each.name, each.loc, each) for each in frames]
        related = [
            (e.message.replace("`", ""), e.loc) for e in (finding.related if finding else ())
        ]
        if thread == self.scene.pause.culprit:
            stack += [self._frame(*each, None) | {"presentationHint": "subtle"} for each in related]
        elif thread == self._rival:
            stack.insert(0, self._frame(*related[0], next(iter(frames), None)))
        return stack

    def _frame(self, name: str, loc: Location, frame: Frame | None) -> Json:
        self._frames.append(frame)
        return {
            "id": len(self._frames),
            "name": name,
            "source": {"name": os.path.basename(loc.path), "path": loc.path},
            "line": loc.line - self._shifts[0],
            "column": loc.column - self._shifts[1],
        }

    def frame(self, number: int | None) -> Frame:
        """By default, and for a finding's other place, the chosen thread's innermost."""
        if number is not None and not 0 < number <= len(self._frames):
            raise error("bad-call", "that frame is from an earlier stop")
        return (self._frames[number - 1] if number else None) or self.scene.frame()

    def scopes(self, number: int) -> list[Json]:
        frame, scene = self.frame(number), self.scene
        thread = int(frame.threads[0])
        scopes: dict[str, Items] = {"Variables": lambda: variables(frame)}
        if not frame.moment.launch.is_host:
            scopes["Across the warp"] = lambda: self._across(frame)
        if barriers := scene.mbarriers(thread):
            scopes["mbarriers"] = lambda: [Item(name, str(state)) for name, state in barriers]
        if flying := frame.moment.in_flight:
            scopes["In flight"] = lambda: [
                Item(
                    f"line {e.loc.line if e.loc else '?'}",
                    f"{e.what}, from {scene.describe(e.thread)}",
                )
                for e in flying
            ]
        if frame.generated():
            scopes["Made by the compiler"] = lambda: generated_variables(frame)
        return [
            {"name": name, "variablesReference": self._reference(items), "expensive": False}
            for name, items in scopes.items()
        ]

    def _across(self, frame: Frame) -> list[Item]:
        lanes, found = self.scene.lanes(frame), []
        for item in variables(frame):
            if isinstance(item.value, Scalar) or not (
                item.children or isinstance(item.value, int | float)
            ):
                found.append(lanes_item(item.name, across(parse(item.name), lanes)))
        return found

    def _reference(self, children: Items | None) -> int:
        self._children += [children] if children else []
        return len(self._children) if children else 0

    def variables(self, reference: int) -> list[Json]:
        if not 0 < reference <= len(self._children):
            raise error("bad-call", "those variables are from an earlier stop")
        items = self._children[reference - 1]()
        self._items |= {(reference, each.name): each for each in items}
        return [{"name": each.name, "value": each.text, **self.details(each)} for each in items]

    def details(self, item: Item) -> Json:
        return {"type": item.type, "variablesReference": self._reference(item.children)}

    def value_named(self, reference: int, name: str) -> Any:
        item = self._items.get((reference, name))
        return item.value if item and isinstance(item.value, Scalar | Region) else None


def origin_item(origin: Origin) -> Item:
    def inputs() -> list[Item]:
        items = list(map(origin_item, origin.inputs))
        return items + [Item("...", "more inputs")] * origin.has_more

    text = f"{values_text(origin)}, {story_text(origin).replace('`', '')}"
    return Item(origin.name, text, children=inputs if origin.has_inputs else None)
