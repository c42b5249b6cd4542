"""Cutting a step's attention into tiles, and the tiles into kernel calls.

A tile is some tokens that read one run of pages. All the rows on a trunk make one tile of the
pages that they share, so those are read once (the idea of Hydragen, arXiv 2402.05099).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Int

from interp.engine.attention.kv_cache import Span

_WORTH_GATHERING = 24  # tokens, on a CPU
_ACCELERATOR_KEY, _ACCELERATOR_QUERY = 30, 100  # costs, in products of one query with one key


class LayerKind(NamedTuple):
    device: torch.device
    dtype: torch.dtype  # of a kernel's arithmetic
    heads: int
    kv_heads: int
    d_head: int
    page_length: int
    window: int | None

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"


class Tile(NamedTuple):
    tokens: Sequence[int]  # places in the step
    ends: Sequence[int]  # each token sees the positions before its end
    pages: Sequence[int]
    first: int  # the place of its first page in the sequence


class Call(NamedTuple):
    """Tiles padded to one shape. A token of -1 is padding."""

    tokens: Int[np.ndarray, "tile query"]
    ends: Int[np.ndarray, "tile query"]
    pages: Int[np.ndarray, "tile page"] | None  # None: tile `i` reads page `i` where it lies
    first: Int[np.ndarray, " tile"]


class Tiles:
    def __init__(
        self, rows: Sequence[Span], chunks: Sequence[Span], page_length: int, window: int | None
    ) -> None:
        self.page_length, self.window = page_length, window
        self.positions = [
            table.filled + at for table, length, _ in (*rows, *chunks) for at in range(length)
        ]
        self.shared = self._in_window(self._shared_by(rows))
        self.own = self._in_window(
            [
                Tile([token], [table.filled + 1], table.pages[table.shared :], table.shared)
                for token, (table, _, _) in enumerate(rows)
            ]
        )
        tiles, token = [], len(rows)
        for table, length, _ in chunks:
            ends = range(table.filled + 1, table.filled + length + 1)
            tiles.append(Tile(range(token, token + length), ends, table.pages, 0))
            token += length
        self.chunks = self._in_window(tiles)

    def _shared_by(self, rows: Sequence[Span]) -> list[Tile]:
        # Rows that have a full page in common agree on all that comes before it.
        members: list[list[int]] = []
        home: dict[int, list[int]] = {}
        tables = [row.table for row in rows]
        for token in sorted(range(len(rows)), key=lambda token: -tables[token].shared):
            if pages := tables[token].pages[: tables[token].shared]:
                if pages[-1] not in home:
                    members.append([])
                    home.update(dict.fromkeys(pages, members[-1]))
                home[pages[-1]].append(token)
        return [
            Tile(
                tokens,
                [tables[token].shared * self.page_length for token in tokens],
                tables[tokens[0]].pages[: tables[tokens[0]].shared],
                0,
            )
            for tokens in members
        ]

    def _in_window(self, tiles: list[Tile]) -> list[Tile]:
        if not self.window:
            return tiles
        seen = []
        for tile in tiles:
            oldest = min(self.positions[token] for token in tile.tokens) - self.window + 1
            past = max(0, oldest // self.page_length - tile.first)
            if pages := tile.pages[past:]:
                seen.append(tile._replace(pages=pages, first=tile.first + past))
        return seen

    def for_cpu(self) -> tuple[list[Call], list[Tile]]:
        """A call for each tile with tokens enough to pay for gathering its pages; and the rest."""
        tiles = [*self.shared, *self.own, *self.chunks]
        calls = [_padded([tile]) for tile in tiles if len(tile.tokens) >= _WORTH_GATHERING]
        return calls, [tile for tile in tiles if len(tile.tokens) < _WORTH_GATHERING]

    def for_accelerator(self) -> list[Call]:
        """Three at most, however many rows and trunks there are."""
        calls = [self._of_one_shape(tiles) for tiles in (self.shared, self.chunks) if tiles]
        return [*calls, _in_place(self.own)] if self.own else calls

    def _of_one_shape(self, tiles: list[Tile]) -> Call:
        shapes = np.array([_shape(tile) for tile in tiles])

        def cost(shape: tuple[int, int]) -> int:
            queries, keys = shape[0], shape[1] * self.page_length
            each = keys * (queries + _ACCELERATOR_KEY) + queries * _ACCELERATOR_QUERY
            return int((-(-shapes // shape)).prod(1).sum()) * each

        widths, lengths = (list(_halvings(int(most))) for most in shapes.max(0))
        queries, pages = min(((w, n) for w in widths for n in lengths), key=cost)
        return _padded(
            [
                Tile(
                    tile.tokens[q : q + queries],
                    tile.ends[q : q + queries],
                    tile.pages[p : p + pages],
                    tile.first + p,
                )
                for tile in tiles
                for q in range(0, len(tile.tokens), queries)
                for p in range(0, len(tile.pages), pages)
            ]
        )


def _shape(tile: Tile) -> tuple[int, int]:
    return len(tile.tokens), len(tile.pages)


def _halvings(number: int) -> Iterator[int]:
    yield number
    while number > 1:
        yield (number := (number + 1) // 2)


def _padded(tiles: Sequence[Tile]) -> Call:
    def table(rows: list[Sequence[int]], filler: int) -> np.ndarray:
        width = max(map(len, rows))
        return np.array([[*row, *[filler] * (width - len(row))] for row in rows])

    return Call(
        table([tile.tokens for tile in tiles], -1),
        table([tile.ends for tile in tiles], 0),
        table([tile.pages for tile in tiles], 0),
        np.array([tile.first for tile in tiles]),
    )


def _in_place(rows: Sequence[Tile]) -> Call:
    """A tile for each page of each row. Only that row reads it, so it need not be gathered."""
    used = np.array(
        [
            (row.tokens[0], row.ends[0], page, place)
            for row in rows
            for place, page in enumerate(row.pages, row.first)
        ]
    )
    extent = used[:, 2].max() + 1
    if 3 * len(used) < extent:  # gathering reads, writes and reads again, but skips idle pages
        return Call(used[:, :1], used[:, 1:2], used[:, 2:3], used[:, 3])
    table = np.tile([-1, 0, 0, 0], (extent, 1))
    table[used[:, 2]] = used
    return Call(table[:, :1], table[:, 1:2], None, table[:, 3])
