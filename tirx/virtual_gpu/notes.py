"""What PTX does not say of its source: the Python place of each CUDA line, and tensors' names.

It is a comment at the end of the PTX, so it outlasts `export_library` and `load_module`.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from tirx.diagnostics import Location
from tirx.diagnostics.location import from_steps, steps_of

_MARK = "// TIRx Studio's notes, version 1: "

Named = tuple[str, int]  # a tensor's name, and the bytes in each of its elements


@dataclass
class Notes:
    origins: list[Location | None] = field(default_factory=list)
    params: dict[str, list[Named]] = field(default_factory=dict)  # by kernel
    shared: dict[str, dict[str, Named]] = field(default_factory=dict)  # by kernel and CUDA name

    def attached_to(self, ptx: str) -> str:
        places = list(dict.fromkeys(self.origins))
        numbers = {place: number for number, place in enumerate(places)}
        chains = list(map(steps_of, places))
        lines = [numbers[origin] for origin in self.origins]
        return f"{ptx}\n{_MARK}{json.dumps([chains, lines, self.params, self.shared])}\n"

    @staticmethod
    def split(text: str) -> tuple[str, Notes | None]:
        """The PTX alone, and its notes if it has any of this version."""
        ptx, mark, written = text.partition(_MARK)
        if not mark:
            return text, None
        chains, lines, params, shared = json.loads(written)
        places = list(map(from_steps, chains))
        return ptx, Notes([places[number] for number in lines], params, shared)
