"""Sources that can block: pipes and Python iterables."""

from __future__ import annotations

import io
import itertools
import json
import threading
import time
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from streamopt.data import Reject, open_bytes
from streamopt.errors import InputError, SettingsError
from streamopt.stream.sources.base import (
    BATCH_BYTES,
    POLL_SECONDS,
    Cursor,
    Deliveries,
    Delivery,
    Demand,
    Records,
    Source,
)
from streamopt.stream.sources.lines import Lines

if TYPE_CHECKING:
    from streamopt.data import Parser


class _Pump:
    """Draws bytes from an iterator on a thread of its own, as far as there is room for them.

    The thread is a daemon because nothing can interrupt a read that blocks.
    """

    def __init__(self, pieces: Iterator[bytes], demand: Demand) -> None:
        self._ready: deque[bytes] = deque()
        self._added = self._taken = 0
        self._demand, self._room = demand, threading.Event()
        self.error: BaseException | None = None
        self.is_exhausted = False
        self._thread = threading.Thread(target=self._run, args=(pieces,), daemon=True)
        self._thread.start()

    def _run(self, pieces: Iterator[bytes]) -> None:
        try:
            for piece in pieces:
                self._ready.append(piece)
                self._added += len(piece) + 1
                while self._is_full and self._demand.is_open:
                    self._room.wait(POLL_SECONDS)
                    self._room.clear()
                if not self._demand.is_open:
                    return
            self.is_exhausted = True
        except BaseException as error:
            self.error = error

    @property
    def _is_full(self) -> bool:
        return self._added - self._taken >= BATCH_BYTES

    def batches(self) -> Iterator[list[bytes]]:
        """What has arrived, or nothing after a wait. All that was drawn is handed on."""
        is_last = False
        while not is_last:
            is_last = not self._demand.is_open
            deadline = time.monotonic() + (10 if is_last else 1) * POLL_SECONDS
            while self._thread.is_alive() and not self._is_full and time.monotonic() < deadline:
                self._thread.join(POLL_SECONDS / 10)
            is_last |= not self._thread.is_alive()
            batch = [self._ready.popleft() for _ in range(len(self._ready))]
            self._taken += sum(map(len, batch)) + len(batch)
            self._room.set()
            yield batch

    def keep_the_rest(self) -> None:
        """Hand over what the run did not take, as soon as a read that is under way returns."""

        def wait_and_keep() -> None:
            self._thread.join()
            if self._ready and self._demand.keep_late:
                self._demand.keep_late(list(self._ready))

        if self._thread.is_alive() or self._ready:
            threading.Thread(target=wait_and_keep, daemon=True).start()


@dataclass
class PipeSource(Source):
    """Standard input or another open binary file, or the path of a named pipe."""

    file: IO[bytes] | str

    is_replayable = is_divisible = False

    @property
    def inputs(self) -> list[str]:
        """The shell may have pointed it at a file."""
        with suppress(OSError):
            return [] if isinstance(self.file, str) else [f"/dev/fd/{self.file.fileno()}"]
        return []

    def read(self, cursor: Cursor, demand: Demand) -> Deliveries:
        parser = self.reading.parser(cursor.parser, demand.threads)
        parser.start(self.name)
        lines, pump = Lines(parser, {}), _Pump(self._pieces(), demand)
        for pieces in pump.batches():
            lines.waiting = b"".join([lines.waiting, *pieces])
            yield from _whole_records(lines, demand, final=False) if pieces else [Delivery()]
        pump.keep_the_rest()
        if pump.is_exhausted:
            yield from _whole_records(lines, demand, final=True)
        elif lines.waiting:
            yield Delivery(_cut_off(lines))
        if pump.error:
            raise pump.error

    def _pieces(self) -> Iterator[bytes]:
        # Opening a named pipe waits for its writer, so it is done on the pump's thread.
        file = io.FileIO(self.file) if isinstance(self.file, str) else self.file
        stream = open_bytes(file, self.reading.format.encoding, self.name)
        while piece := stream.read1(1 << 20):
            yield piece


def _whole_records(lines: Lines, demand: Demand, final: bool) -> Iterator[Delivery]:
    while taken := lines.take(demand.limit, final):
        yield Delivery(taken[1], Cursor(parser=lines.parser.to_state()))


def _cut_off(lines: Lines) -> Records:
    """Half a line might parse, with a wrong last value, and cannot be read again."""
    cause, line = "reading stopped in the middle of this record", lines.parser.line + 1
    table, _ = lines.parser.parse(b"")
    return Records(table, [Reject(lines.waiting, line, cause)], bytes, lambda at: {"line": at})


@dataclass
class ItemSource(Source):
    """Dicts, (features, target) pairs, or lines of text. Only a sequence can be read again."""

    items: Iterable[Any]

    is_divisible = False

    def __post_init__(self) -> None:
        self.is_replayable = isinstance(self.items, Sequence)

    def rewound(self, cursor: Cursor) -> Cursor | None:
        return Cursor() if self.is_replayable else None

    def read(self, cursor: Cursor, demand: Demand) -> Deliveries:
        parser = self.reading.parser(cursor.parser, demand.threads)
        if cursor.parser is None:
            parser.start(self.name)
        done, check = cursor.parts.get("items", (0, 0))
        pump = _Pump(self._messages(done if self.is_replayable else 0, check), demand)
        for messages in pump.batches():
            if not messages:
                yield Delivery()
            while batch := messages[: demand.limit]:
                del messages[: len(batch)]
                records = _parsed(parser, batch, done)
                done += len(batch)
                moved = Cursor({"items": [done, zlib.crc32(batch[-1])]}, parser.to_state())
                yield Delivery(records, moved)
        if not self.is_replayable:
            pump.keep_the_rest()
        if pump.error:
            raise pump.error

    def _messages(self, done: int, check: int) -> Iterator[bytes]:
        """Items are written out at once, so the iterable is free to reuse its objects."""
        messages = map(self._message, itertools.islice(self.items, max(done - 1, 0), None))
        if done and zlib.crc32(next(messages, b"")) != check:
            raise InputError("the sequence is not the one that the checkpoint was reading")
        yield from messages

    def _message(self, item: Any) -> bytes:
        if isinstance(item, bytes):
            return item
        if isinstance(item, str):
            return item.encode(errors="surrogatepass")
        if isinstance(item, PurePath) or hasattr(item, "columns"):
            raise SettingsError(
                f"each item must be one record, not a {type(item).__name__}; "
                "give paths as a list, and frames to Learner.learn"
            )
        try:
            if isinstance(item, tuple) and len(item) == 2:
                x, y = item
                features = x if isinstance(x, Mapping) else {f"x{i}": v for i, v in enumerate(x)}
                item = {**features, self.reading.columns.target: y}
            return _ENCODER.encode(item).encode()
        except (TypeError, ValueError, RecursionError):
            return ascii(item).encode()  # Not JSON, so it is set aside.


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    is_numeric = isinstance(value, np.generic | np.ndarray) and value.dtype.kind != "M"
    return value.tolist() if is_numeric else str(value)


_ENCODER = json.JSONEncoder(default=_plain, separators=(",", ":"))


def _parsed(parser: Parser, messages: list[bytes], first: int) -> Records:
    table, rejects = parser.parse_messages(messages)
    return Records(table, rejects, messages.__getitem__, lambda at: {"item": at + first})
