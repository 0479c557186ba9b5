"""What the debug console takes besides an expression."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from tirx.dap.stacks import origin_item
from tirx.debugger.expressions import evaluate, parse
from tirx.debugger.frames import Frame
from tirx.debugger.inspection import Item, across, item_of, lanes_item
from tirx.debugger.scene import Scene
from tirx.debugger.session import Move, Session
from tirx.debugger.watches import Watch
from tirx.view.debugger_page import Inspector

_HELP = """Besides an expression, the console takes:
  why C[3, 5]            where a value came from
  lanes x                an expression in each lane of the warp
  watch tile[3]          stop when it is written
  block 2 warp 1 lane 5  choose a thread; any of these, or `thread 37`
  other side             go back to the other access of a race"""
_CHOICE = re.compile(r"(block|warp|lane|thread)\s+(\d+(?:\s*,\s*\d+)*)\s*")


def command(text: str, scene: Scene) -> tuple[str, Move | None] | None:
    """Its answer, and the move that follows. None if it is no command."""
    if text == "help":
        return _HELP, None
    if text == "other side":
        scene.pause.require_race()
        return "Going back to it.", Session.other_side
    if not text or _CHOICE.sub("", text):
        return None
    given: dict[str, Any] = {}
    for word, numbers in _CHOICE.findall(text):
        position = tuple(map(int, numbers.split(",")))
        given[word] = position if position[1:] else position[0]
    if "lane" in given:
        given["thread"] = given.pop("lane")
        given.setdefault("warp", scene.position[1])
    thread = scene.thread_at(**given)
    move = None if thread == scene.pause.thread else partial(Session.choose, thread=thread)
    return f"Chose {scene.describe(thread)}.", move


def inspected(text: str, frame: Frame, inspector: Inspector, add: Callable[[Watch], None]) -> Item:
    """An expression, which may follow `why`, `lanes` or `watch`."""
    word, rest = (*text.split(maxsplit=1), "", "")[:2]
    if not re.match(r"[\w(]", rest) or re.match(r"(and|or|if|in|not)\b", rest):
        word = ""  # it is an expression, such as `lanes + 1`
    if word == "why":
        return origin_item(inspector.origin_of(evaluate(parse(rest), frame)))
    if word == "lanes":
        evaluate(node := parse(rest), frame)
        return lanes_item(rest, across(node, inspector.session.scene.lanes(frame)))
    if word == "watch":
        add(watch := Watch.on(evaluate(parse(rest), frame)))
        return Item(rest, f"The run will stop when {watch.value.name} is written.")
    return item_of(text, evaluate(parse(text), frame), frame)
