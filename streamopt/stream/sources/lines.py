"""Bytes that arrive in any pieces, handed on as whole records."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from streamopt.stream.sources.base import Records

if TYPE_CHECKING:
    from streamopt.data import Parser


class Lines:
    """`label` holds the columns that go before the line number in a record's place."""

    def __init__(self, parser: Parser, label: dict[str, str]) -> None:
        self.parser, self.label = parser, label
        self.waiting = b""

    def take(self, limit: int, final: bool) -> tuple[bytes, Records] | None:
        """The bytes of up to `limit` whole records and what they hold, if any are ready."""
        most = limit if limit < len(self.waiting) else None  # None spares a count of the lines.
        if not self.waiting or not (end := self.parser.frame(self.waiting, final, most)):
            return None
        data, self.waiting = self.waiting[:end], self.waiting[end:]
        first_line = self.parser.line + 1
        table, rejects = self.parser.parse(data)
        line_end = self.parser.opening.line_end.encode() if self.parser.opening else b"\n"

        @cache
        def index() -> tuple[list[bytes], Any]:
            lines = data.removesuffix(line_end).split(line_end)
            others = [*(reject.position for reject in rejects), first_line + len(lines)]
            return lines, np.sort(np.concatenate([table.positions, others]))

        def raw(line: int) -> bytes:
            lines, starts = index()
            stop = int(starts[np.searchsorted(starts, line, side="right")])
            return line_end.join(lines[line - first_line : stop - first_line])

        return data, Records(table, rejects, raw, self._places)

    def _places(self, lines: Any) -> dict[str, Any]:
        return {name: [value] * len(lines) for name, value in self.label.items()} | {"line": lines}
