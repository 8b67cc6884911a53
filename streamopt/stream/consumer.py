"""The consumer: read, learn, write down, save."""

from __future__ import annotations

import logging
import pickle
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from streamopt.data import Columns, Files, Format, Schema
from streamopt.errors import InputError, SettingsError
from streamopt.model import Model
from streamopt.model.container import FilePath
from streamopt.online import DivergenceError, Learner
from streamopt.paths import is_among
from streamopt.stream.feed import feed
from streamopt.stream.guess import Trial, WrongGuessError
from streamopt.stream.journals import Journal
from streamopt.stream.ledger import Ledger
from streamopt.stream.lessons import Tally, reject_line
from streamopt.stream.plan import CHECKPOINT_ROWS, CHECKPOINT_SECONDS, MERGE_SECONDS, Plan
from streamopt.stream.sources.base import Demand, Reading, Source
from streamopt.stream.sources.choice import choose_source
from streamopt.stream.status import Reporter, Status

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

# Each step is what the learner has done since the one before.
Steps = Generator[list[Tally], None, None]


@dataclass(frozen=True, kw_only=True)
class Outcome(Status):
    """The last status. `rejects` is the file of rejected records, if there are any."""

    learner: Learner
    rejects: Path | None
    was_stopped: bool

    @property
    def model(self) -> Model:
        return self.learner.model


def consume(
    source: Any,
    target: str | None = None,
    *,
    learner: Learner | None = None,
    format: Format | str | None = None,
    follow: bool = False,
    drain: bool = False,
    skip_lost: bool = False,
    checkpoint: FilePath | None = None,
    checkpoint_rows: int = CHECKPOINT_ROWS,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    output: FilePath | None = None,
    rejects: FilePath | None = None,
    predictions: FilePath | None = None,
    id_column: str | None = None,
    metrics: str | int | None = None,
    client: Client | Literal[False] | None = None,
    merge_seconds: float | None = None,
    callback: Callable[[Status], object] | None = None,
    stop: threading.Event | None = None,
) -> Outcome:
    """Learn from a source until it ends, `stop` is set, or SIGTERM or Ctrl-C arrives.

    `source` is one or more paths, "-", a binary stream, a `kafka://` URL or a `Kafka`, or an
    iterable of dicts, (features, target) pairs or lines. `learner` is the one to start from, and
    is left as it is. With a `checkpoint` folder, the same call goes on where the last one ended,
    however it ended. `callback` is given a Status after each batch, and while the source is quiet.
    """
    if client is not None:
        from streamopt.batch.cluster import choose_client

        client = choose_client(client)
    if merge_seconds is not None and client is None:
        raise SettingsError("--merge-seconds needs --workers or --scheduler")
    if not isinstance(learner, Learner | None):
        raise SettingsError(
            "learner must be a Learner; so.Learner(init=model) goes on from a model"
        )
    plan = Plan(
        checkpoint=_path(checkpoint),
        output=_path(output),
        chosen_rejects=_path(rejects),
        predictions=_path(predictions),
        id_column=id_column,
        checkpoint_rows=checkpoint_rows,
        checkpoint_seconds=checkpoint_seconds,
        merge_seconds=MERGE_SECONDS if merge_seconds is None else merge_seconds,
    )
    start: Learner = pickle.loads(pickle.dumps(learner)) if learner is not None else Learner()
    reading = _reading(source, format, start, target, id_column)
    chosen = choose_source(source, reading, follow, drain, skip_lost)
    _check_source(chosen, plan, client)
    return _run(Ledger(plan, chosen, start), client, metrics, callback, stop or threading.Event())


def _run(
    ledger: Ledger,
    client: Client | None,
    metrics: str | int | None,
    callback: Callable[[Status], object] | None,
    stop: threading.Event,
) -> Outcome:
    source, plan = ledger.source, ledger.plan
    with ExitStack() as stack:
        stack.enter_context(_stopping_on_signals(stop))
        if ledger.checkpoints:
            stack.enter_context(ledger.checkpoints.locked())
        listeners = [] if callback is None else [callback]
        if metrics is not None:
            from streamopt.stream.metrics import serving

            listeners.append(stack.enter_context(serving(str(metrics))))
        reporter = Reporter(plan.rejects, listeners)
        if (cursor := source.begin(ledger.restore(), stop)) is not None:
            stack.callback(ledger.close)
            ledger.open(cursor, stack.enter_context(source.acknowledging()))
            _learn_with_the_right_loss(ledger, client, reporter, stop)
        return Outcome(
            **vars(reporter.tell(ledger.status)),
            learner=ledger.learner,
            rejects=plan.rejects if ledger.counts.rejected else None,
            was_stopped=stop.is_set(),
        )


def _path(path: FilePath | None) -> Path | None:
    return None if path is None else Path(path)


def _reading(
    source: Any, format: Format | str | None, learner: Learner, target: str | None, id: str | None
) -> Reading:
    if not isinstance(target, str | None):
        raise SettingsError("the target must be the name of a column")
    if isinstance(source, Files):
        if format is not None:
            raise SettingsError("a Files source has its own format")
        format = Format(**source.to_state())
    format = format if isinstance(format, Format) else Format(format=format)
    known = Schema(learner.model.schema.layout) if learner.rows else None
    columns = known.columns if known else Columns.from_state(learner.settings["columns"])
    return Reading(format, replace(columns, target=target or columns.target), known, id)


def _check_source(source: Source, plan: Plan, client: Client | None) -> None:
    if client is not None and not source.is_divisible:
        raise SettingsError(f"workers cannot share {source.name}; they read files or a topic")
    saved = list(plan.checkpoint.glob("*.checkpoint")) if plan.checkpoint else []
    for path in [*plan.files, *saved]:
        if is_among(path, source.inputs):
            raise SettingsError(f"cannot write {path}: it is also read as a source")


def _steps(ledger: Ledger, client: Client | None, stop: threading.Event) -> Steps:
    if client is None:
        return _batches(ledger, stop)
    from streamopt.stream.spread import Spread

    return Spread(client, ledger, stop).rounds()


def _batches(ledger: Ledger, stop: threading.Event) -> Steps:
    source, keep_late = ledger.source, partial(_keep_late, ledger.plan.rejects.absolute())
    demand = Demand(ledger.plan.checkpoint_rows, stop, keep_late=keep_late)
    is_on_trial = ledger.learner.loss is None and not ledger.can_start_over
    trial = Trial(ledger.fallback if is_on_trial else None, source.reading.columns.target)
    with closing(feed(source, ledger.cursor, demand)) as deliveries:
        for delivery in deliveries:
            tally = Tally(ledger.layout)
            ledger.learner = trial.reconsidered(ledger.learner, delivery.records)
            tally.learn(ledger.learner, delivery, source.reading)
            yield [tally]


def _keep_late(rejects: Path, records: list[bytes]) -> None:
    cause = "it came after the run had stopped"
    with closing(Journal(rejects)) as journal:
        journal.append(b"".join(reject_line(record, cause, {}) for record in records))
    log.warning("the source gave more after the run had stopped; that is kept in %s", rejects)


def _learn_with_the_right_loss(
    ledger: Ledger, client: Client | None, reporter: Reporter, stop: threading.Event
) -> None:
    try:
        _learn(ledger, client, reporter, stop)
    except WrongGuessError:
        if not ledger.can_start_over:
            raise
        log.warning("the target has more than two values; starting over with the squared loss")
        ledger.start_over()
        _learn_with_the_right_loss(ledger, client, reporter, stop)
    except DivergenceError:
        ledger.publish()  # Part of a batch is in it, so it is no state to go on from.
        raise


def _learn(
    ledger: Ledger, client: Client | None, reporter: Reporter, stop: threading.Event
) -> None:
    with closing(_steps(ledger, client, stop)) as steps:
        for step in steps:
            for tally in step:
                ledger.record(tally)
            ledger.check_guess()
            for tally in step:
                reporter.hear(tally)
            if fault := next((tally.fault for tally in step if tally.fault), None):
                if ledger.counts.read:
                    ledger.save()
                raise fault
            reporter.hear_trouble(next((tally.trouble for tally in step if tally.trouble), None))
            is_busy = any(tally.counts.read or any(tally.lag.values()) for tally in step)
            ledger.check_usable(is_quiet=not is_busy)
            ledger.save_if_due()
            reporter.tell(ledger.status)
    ledger.check_usable(is_quiet=False, has_ended=not stop.is_set())
    ledger.save()
    if not (ledger.learner.rows or stop.is_set()):
        raise InputError(f"{ledger.source.name} has no rows with a target to learn from")


@contextmanager
def _stopping_on_signals(stop: threading.Event) -> Iterator[None]:
    """The first signal asks for an orderly stop. A second has its usual effect."""

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def ask_to_stop(*_: object) -> None:
        restore()
        stop.set()

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    usual = {number: signal.signal(number, ask_to_stop) for number in numbers}
    try:
        yield
    finally:
        restore()
