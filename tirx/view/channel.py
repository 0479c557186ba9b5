"""Lets an output in JupyterLab ask the object that it shows, for as long as that lives.

Our JupyterLab extension carries each question over a comm of its own. The output is no widget, so
it still works, with what it has, once the kernel has gone.
"""

import threading
import uuid
from collections import deque
from collections.abc import Mapping
from typing import Any, Protocol
from weakref import WeakValueDictionary

from tirx.diagnostics import TirxError
from tirx.diagnostics.ipython import in_notebook

Json = dict[str, Any]


class Answering(Protocol):
    def answer(self, question: Mapping[str, Any]) -> Json: ...


lock = threading.RLock()  # a kernel may take a question while it runs a cell
_listening: WeakValueDictionary[str, Answering] = WeakValueDictionary()
_recent: deque[Answering] = deque(maxlen=8)  # what has only been displayed has no other owner


def listen(owner: Answering) -> str:
    """The name to ask it by. It is empty outside a notebook."""
    if not in_notebook():
        return ""
    from comm import get_comm_manager  # which comes with the kernel

    get_comm_manager().register_target("tirx", _on_open)
    _listening[name := uuid.uuid4().hex] = owner
    if not any(each is owner for each in _recent):
        _recent.append(owner)
    return name


def answered(owner: Answering, question: Mapping[str, Any]) -> Json:
    try:
        with lock:
            return owner.answer(question)
    except TirxError as problem:
        return {"problem": problem.diagnostics[0].sentence}


def _on_open(comm: Any, message: Json) -> None:
    data = message["content"]["data"]
    try:
        if (owner := _listening.get(data["channel"])) is not None:
            comm.send(answered(owner, data["question"]))
    finally:
        comm.close()
