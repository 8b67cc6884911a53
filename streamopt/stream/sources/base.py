"""What all sources have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from threading import Event
from typing import TYPE_CHECKING, Any

from streamopt.data import Columns, Format, Reject, Schema, Table
from streamopt.model.container import State

if TYPE_CHECKING:
    from streamopt.data import Parser

# How long a source waits for records before it says that it has none.
POLL_SECONDS = 0.02
BATCH_BYTES = 8 << 20
BATCH_MESSAGES = 20_000


@dataclass(frozen=True)
class Reading:
    """How records become tables."""

    format: Format
    columns: Columns
    schema: Schema | None
    id_column: str | None = None

    def parser(self, state: State | None, threads: bool) -> Parser:
        from streamopt.data import Parser

        parser = Parser(self.format, self.columns, self.schema, self.id_column, threads=threads)
        if state is not None:
            parser.restore(state)
        return parser


@dataclass(frozen=True)
class Cursor:
    """The position in each part (a file or a partition), and the column types settled so far.

    `origin` tells apart two sources of one name, such as a topic and its re-creation. `has_gaps`
    says that some of what was read is there no longer.
    """

    parts: Mapping[str, Any] = field(default_factory=dict)
    parser: State | None = None
    origin: str = ""
    has_gaps: bool = False

    def moved(self, by: Cursor) -> Cursor:
        return replace(self, parts={**self.parts, **by.parts}, parser=by.parser or self.parser)


@dataclass(frozen=True)
class Records:
    """A parsed batch. From positions in it, `raw` gives a record and `places` its origin."""

    table: Table
    rejects: Sequence[Reject]
    raw: Callable[[int], bytes]
    places: Callable[[Any], dict[str, Any]]

    def __len__(self) -> int:
        return self.table.rows + len(self.rejects)


@dataclass(frozen=True)
class Delivery:
    """What a source has to say: records if there are any, and how things stand after them.

    `trouble` may pass. A `fault` ends the run, once all that came before it is saved.
    """

    records: Records | None = None
    moved: Cursor = field(default_factory=Cursor)
    lag: Mapping[str, int] = field(default_factory=dict)
    lost: int = 0
    trouble: str | None = None
    fault: Exception | None = None


Deliveries = Generator[Delivery, None, None]


@dataclass
class Demand:
    """What one reader is asked for: every `readers`-th part, in batches that end at checkpoints."""

    checkpoint_rows: int
    stop: Event = field(default_factory=Event)
    index: int = 0
    readers: int = 1
    threads: bool = True
    delivered: int = 0
    is_withdrawn: bool = False
    # Takes what a blocked source gives once the run is over, if it cannot give that again.
    keep_late: Callable[[list[bytes]], None] | None = None

    @property
    def is_open(self) -> bool:
        return not (self.is_withdrawn or self.stop.is_set())

    @property
    def limit(self) -> int:
        """The most records that the next batch may hold."""
        return self.checkpoint_rows - self.delivered % self.checkpoint_rows

    def covers(self, part: int) -> bool:
        return part % self.readers == self.index


@dataclass
class Source(ABC):
    """`name` identifies the source in checkpoints, and holds no secret."""

    name: str
    reading: Reading

    # Whether records can be read again after a crash, and whether workers can share them out.
    is_replayable = True
    is_divisible = True

    @property
    def is_endless(self) -> bool:
        return False

    @property
    def inputs(self) -> Collection[str]:
        """The files that it reads, which no output may replace."""
        return ()

    def begin(self, saved: Cursor | None, stop: Event) -> Cursor | None:
        """Where to read from, or None if told to stop before that is known."""
        return saved or Cursor()

    def rewound(self, cursor: Cursor) -> Cursor | None:
        """The very start, if all that came before `cursor` is known to be there still."""
        return None

    def count_parts(self, cursor: Cursor) -> int:
        """How many readers there is work for."""
        return len(cursor.parts)

    @abstractmethod
    def read(self, cursor: Cursor, demand: Demand) -> Deliveries:
        """Deliver until the source or the demand ends, and at least every POLL_SECONDS or so."""

    @contextmanager
    def acknowledging(self) -> Iterator[Callable[[Cursor], None]]:
        """A function that tells the source which position is safely stored."""
        yield lambda cursor: None
