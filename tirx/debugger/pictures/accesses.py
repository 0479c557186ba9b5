"""For an access: which thread of a warp touches which element, and which of them share a bank."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from tirx.backend.cuda.ops import WARP_SIZE
from tirx.debugger.movements import pieces_of
from tirx.debugger.naming import Holder, Naming
from tirx.debugger.pictures.grids import Cell, Grid, Picture, labels
from tirx.debugger.tiles import LINE_BYTES, PIECE_BYTES, Tile
from tirx.sim.core.access import READ, Access
from tirx.sim.core.machine import Touch
from tirx.sim.core.values import Values
from tirx.sim.profile import BANKS, SECTOR, WORD, phases_of

_MOST_PICTURES, _MOST_SITES, _WIDEST = 48, 2000, 64
_SWIZZLES = 128, 64, 32


@dataclass(frozen=True)
class _Request:
    """The first time that a warp of the block made an access."""

    access: Access
    holder: Holder
    is_shared: bool
    ranks: Values  # of each piece's thread, in its block
    offsets: Values

    @property
    def tile(self) -> Tile:
        return self.holder.tile

    def banks(self, offsets: Values) -> list[dict[int, dict[int, list[int]]]]:
        """For each part of the warp that is served at once: by bank, each word's threads."""
        width = self.access.size * len(self.ranks) // len(np.unique(self.ranks))
        phases: dict[int, dict[int, dict[int, list[int]]]] = {}
        numbers = phases_of(self.ranks % WARP_SIZE, width).tolist()
        for phase, rank, offset in zip(numbers, self.ranks.tolist(), offsets.tolist(), strict=True):
            for word in range(offset // WORD, offset // WORD + max(self.access.size // WORD, 1)):
                words = phases.setdefault(phase, {}).setdefault(word % BANKS, {})
                words.setdefault(word, []).append(rank)
        return [phases[each] for each in sorted(phases)]

    def toggled(self, tile: Tile) -> Values:
        """Its offsets with a tile's swizzle applied once more, which undoes it."""
        assert tile.swizzle
        start, size = self.holder.start, tile.dtype.itemsize
        return np.asarray(start + tile.swizzle.apply((self.offsets - start) // size) * size)

    def ways(self, offsets: Values) -> int:
        return max(len(words) for phase in self.banks(offsets) for words in phase.values())


class AccessLog:
    def __init__(self, naming: Naming) -> None:
        self._naming = naming
        self._requests: dict[Hashable, _Request] = {}

    def note(self, touch: Touch, block: int) -> None:
        allocation, access, machine = touch.allocation, touch.access, touch.group.machine
        site: tuple[Hashable, ...] = (
            id(machine.code),
            touch.group.pc,
            id(access.loc),
            access.kind,
            access.size,
            allocation,
        )
        is_unseen = (
            allocation.owner == "thread" or allocation.naming or allocation.is_in_constant_bank
        )
        if is_unseen or not access.moves_data or (access.is_bulk and not allocation.owner):
            return
        if access.is_bulk:  # an instruction reads two tiles of one pool
            site += (self._naming.holder(allocation, touch.span[0]).start,)
        if site in self._requests or len(self._requests) > _MOST_SITES:
            return
        size = machine.geometry.threads
        pieces = pieces_of(touch, range(block * size, (block + 1) * size))
        if pieces.threads.size:
            ranks = pieces.threads % size
            own = ranks // WARP_SIZE == ranks.min() // WARP_SIZE
            offsets, holder = (
                pieces.offsets[own],
                self._naming.holder(allocation, int(pieces.offsets[own][0])),
            )
            self._requests[site] = _Request(
                access, holder, bool(allocation.owner), ranks[own], offsets
            )

    def pictures(self) -> list[Picture]:
        """One for each tensor that a line reads or writes: its worst, if there are several."""
        found: dict[Hashable, tuple[int, _Request]] = {}
        for each in self._requests.values():
            access, is_banked = each.access, each.is_shared and not each.access.is_bulk
            if access.verb != "initializes" and prod(each.tile.shape) > 1:
                key = access.loc and (access.loc.path, access.loc.line), each.tile.name, access.kind
                ways = each.ways(each.offsets) if is_banked else 1
                if key not in found or ways > found[key][0]:
                    found[key] = ways, each
        return [self._picture(each) for _, each in list(found.values())[:_MOST_PICTURES]]

    def _swizzler(self, request: _Request) -> _Request | None:
        """The engine's access that has put a tile in shared memory."""
        engines = (e for e in self._requests.values() if e.access.is_bulk and e.is_shared)
        return next(
            (e for e in engines if e.tile is request.tile and e.access.kind is not READ), None
        )

    def _picture(self, request: _Request) -> Picture:
        access, tile = request.access, request.tile
        name = f"{'read' if access.kind is READ else 'write'} {tile.name}"
        if access.is_bulk:
            return self._of_engine(name, request)
        who = f"Warp {request.ranks[0] // WARP_SIZE} {access.verb} `{tile.name}`"
        grids = [_elements(request)]
        if not request.is_shared:
            count = len(np.unique(request.offsets // SECTOR))
            fewest = -(-len(np.unique(request.offsets)) * access.size // SECTOR)
            summary = f"{who} in {count} sector{'s' * (count > 1)} of {SECTOR} bytes"
            summary += f", where {fewest} would hold it all." if count > fewest else "."
            brief = f"{count} sector{'s' * (count > 1)}"
            return Picture(name, access.loc, brief, summary, grids, count > 2 * fewest)
        ways, engine = request.ways(request.offsets), self._swizzler(request)
        if not tile.swizzle and engine and engine.access.swizzle:
            tile = tile.swizzled(engine.access.swizzle)
        summary = f"{who} with {_conflict(ways)}."
        grids.append(_banks("Banks", request, request.offsets))
        others = {"without the swizzle": request.toggled(tile)} if tile.swizzle else {}
        if not tile.swizzle and ways > 1 and tile.dtype.itemsize <= PIECE_BYTES:
            others = {
                f"with a {width}-byte swizzle": request.toggled(tile.swizzled(width))
                for width in _SWIZZLES
            }
        if others:
            how = min(others, key=lambda each: request.ways(others[each]))
            count = request.ways(others[how])
            summary += f" It would have {'the same' if count == ways else _conflict(count)} {how}."
            grids.append(_banks(f"Banks, {how}", request, others[how]))
        return Picture(
            name, access.loc, f"{ways}-way" if ways > 1 else "", summary, grids, ways > 1
        )

    def _of_engine(self, name: str, request: _Request) -> Picture:
        access, tile, writer = request.access, request.tile, self._swizzler(request)
        what = (access.operation or "an engine").capitalize().replace("`Wgmma", "`wgmma")
        summary = f"{what} {access.verb} `{tile.name}` with {_swizzle(access.swizzle)}"
        width, whose = tile.swizzle_bytes if tile.swizzle else None, "its layout has"
        if writer and access.kind is READ and writer.access.loc:
            width = writer.access.swizzle
            whose = f"the copy on line {writer.access.loc.line} wrote it with"
        grids = [
            _pieces("Where this looks for each 16 bytes of a row of 128", access.swizzle, width)
        ]
        differs = width is not None and width != access.swizzle
        if width is not None and differs:
            summary += f", but {whose} {_swizzle(width)}"
            grids.append(_pieces("Where they are", width, access.swizzle))
        brief = f"{access.swizzle}B swizzle" if access.swizzle else "no swizzle"
        return Picture(name, access.loc, brief, f"{summary}.", grids, differs)


def _conflict(ways: int) -> str:
    return (
        f"{'an' if ways in (8, 11, 18) else 'a'} {ways}-way bank conflict"
        if ways > 1
        else "no bank conflict"
    )


def _swizzle(width: int) -> str:
    return f"the {width}-byte swizzle" if width else "no swizzle"


def _touched(request: _Request) -> Iterator[tuple[tuple[int, ...], int]]:
    tile, start = request.tile, request.holder.start
    for rank, offset in zip(request.ranks.tolist(), request.offsets.tolist(), strict=True):
        for at in range(offset, offset + request.access.size, tile.dtype.itemsize):
            if (index := tile.index_at(at - start)) is not None:
                yield index, rank


def _elements(request: _Request) -> Grid:
    is_flat = len(request.tile.shape) == 1
    threads: dict[tuple[tuple[int, ...], int], list[int]] = {}
    for (*row, column), rank in _touched(request):
        if is_flat:  # it is folded into rows as wide as a warp
            row, column = [column - column % WARP_SIZE], column % WARP_SIZE
        threads.setdefault((tuple(row), column), []).append(rank)
    rows, columns = sorted({row for row, _ in threads}), sorted({column for _, column in threads})
    if columns and columns[-1] - columns[0] < _WIDEST:  # show some of what is not touched too
        first = columns[0] - columns[0] % 8
        columns = [*range(first, min(max(columns[-1] + 1, first + 16), request.tile.shape[-1]))]
    cells = [
        Cell(rows.index(row), columns.index(column), _threads(ranks), ranks[0] % WARP_SIZE)
        for (row, column), ranks in threads.items()
    ]
    names = [f"+{each}" if is_flat else str(each) for each in columns]
    return Grid("Each element's thread", [", ".join(map(str, row)) for row in rows], names, cells)


def _threads(ranks: list[int]) -> str:
    return f"{ranks[0]}{'+' * (len(set(ranks)) > 1)}"


def _banks(title: str, request: _Request, offsets: Values) -> Grid:
    """A row for each pass. Those that a conflict adds are marked."""
    cells, rows = [], 0
    for phase in request.banks(offsets):
        for bank, words in phase.items():
            cells += [
                Cell(rows + turn, bank, _threads(ranks), ranks[0] % WARP_SIZE, turn > 0)
                for turn, ranks in enumerate(words.values())
            ]
        rows += max(map(len, phase.values()))
    return Grid(title, [f"pass {at + 1}" for at in range(rows)], labels(range(BANKS)), cells)


def _pieces(title: str, width: int, other: int | None) -> Grid:
    def moved(width: int, line: int, piece: int) -> int:
        return piece ^ line % max(width // PIECE_BYTES, 1)

    count, cells = LINE_BYTES // PIECE_BYTES, []
    for line, piece in np.ndindex(count, count):
        own = moved(width, line, piece)
        cells.append(
            Cell(
                line,
                piece,
                str(own),
                4 * own,
                other is not None and own != moved(other, line, piece),
            )
        )
    places = [str(PIECE_BYTES * at) for at in range(count)]
    return Grid(title, [f"row {at}" for at in range(count)], places, cells)
