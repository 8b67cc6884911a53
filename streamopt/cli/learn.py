"""`streamopt learn`."""

import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import streamopt as so
from streamopt.cli import display
from streamopt.cli.options import (
    INTERRUPTED,
    ClusterOptions,
    ColumnOptions,
    FormatOptions,
    Init,
    Json,
    ModelOptions,
    Output,
    Target,
    check_unused,
    given,
)
from streamopt.cli.parameters import Argument, Option
from streamopt.errors import SettingsError

if TYPE_CHECKING:
    from streamopt.online import Optimizer
    from streamopt.stream import Outcome, Status

_LOG_SECONDS = 10.0
_SOURCE = "Files, folders, globs or URLs; - for standard input; or kafka://HOST:PORT/TOPIC."


@dataclass(frozen=True)
class UpdateOptions:
    optimizer: Annotated[
        str, Option("NAME", "auto (the default), sgd, momentum, adagrad, adam or ftrl.")
    ] = "auto"
    rate: Annotated[float | None, Option("X", "The optimizer's learning rate.")] = None
    schedule: Annotated[str | None, Option("S", "constant, inverse or inverse-sqrt.")] = None
    momentum: Annotated[float | None, Option("X", "The β of momentum, or Adam's β₁.")] = None
    batch_size: Annotated[int | None, Option("N", "Rows in each step.")] = None
    average: Annotated[bool | None, Option(None, "Predict with the mean of sgd's iterates.")] = None

    def chosen(self) -> "Optimizer | str":
        from streamopt.online.optimizers import get_optimizer

        settings, usual = given(self), get_optimizer(self.optimizer)
        name = settings.pop("optimizer")
        known = [field.name for field in fields(usual)] if usual else []
        if unused := [setting for setting in settings if setting not in known]:
            flag = unused[0].replace("_", "-")
            raise SettingsError(f"--{flag} does not apply to the optimizer {name}")
        return get_optimizer({"name": name, **settings}) or name


@dataclass(frozen=True)
class SourceOptions:
    follow: Annotated[bool, Option(None, "Wait for a file to grow.")] = False
    drain: Annotated[bool, Option(None, "Stop at the topic's present end.")] = False
    skip_lost: Annotated[bool, Option(None, "Go on if the source has dropped unread records.")] = (
        False
    )


@dataclass(frozen=True)
class KafkaOptions:
    kafka_properties: Annotated[
        Path | None, Option("FILE", "librdkafka settings, such as those for TLS and SASL.")
    ] = None
    start: Annotated[
        str | None, Option("WHERE", "With no checkpoint: earliest (the default) or latest.")
    ] = None

    def source(self, names: list[str]) -> Any:
        if len(names) == 1 and names[0].startswith("kafka://"):
            properties = self.kafka_properties and self.kafka_properties.absolute()
            start: Any = self.start or "earliest"
            return so.Kafka(names[0], properties, start)
        if given(self):
            raise SettingsError("--kafka-properties and --start apply only to a kafka:// source")
        return names[0] if len(names) == 1 else names


@dataclass(frozen=True)
class RunOptions:
    checkpoint: Annotated[Path | None, Option("DIR", "Save progress here, and resume it.")] = None
    checkpoint_rows: Annotated[
        int | None, Option("N", "Save after this many records. Default: 10,000,000.")
    ] = None
    checkpoint_seconds: Annotated[
        float | None, Option("X", "Save work once it is this old. Default: 30.")
    ] = None
    rejects: Annotated[
        Path | None, Option("FILE", "Keep bad records here. Default: by the checkpoint or model.")
    ] = None
    predictions: Annotated[
        Path | None,
        Option("FILE", "Write each row's prediction: .csv, .tsv, .jsonl, or - for stdout."),
    ] = None
    id_column: Annotated[
        str | None, Option("COL", "A column to copy to the predictions, and not learn.", "--id")
    ] = None
    metrics: Annotated[
        str | None, Option("[HOST:]PORT", "Serve /metrics and /health. Default host: loopback.")
    ] = None
    merge_seconds: Annotated[
        float | None, Option("X", "How long workers learn between merges. Default: 2.")
    ] = None

    @property
    def takes_stdout(self) -> bool:
        from streamopt.stream.journals import STANDARD_STREAMS

        return any(
            path and STANDARD_STREAMS.get(path) == 1 for path in (self.rejects, self.predictions)
        )


def learn(
    source: Annotated[list[str], Argument("SOURCE", _SOURCE)],
    *,
    target: Target = None,
    output: Output,
    form: ModelOptions,
    l2: Annotated[float | None, Option("X", "The L2 penalty.")] = None,
    l1: Annotated[float | None, Option("X", "The L1 penalty.")] = None,
    update: UpdateOptions,
    init: Init = None,
    ending: SourceOptions,
    kafka: KafkaOptions,
    run: RunOptions,
    cluster: ClusterOptions,
    columns: ColumnOptions,
    reading: FormatOptions,
    json: Json = False,
) -> None:
    """Train a model online, on each row as it goes by."""
    for path in filter(None, (run.rejects, run.predictions)):
        check_unused(path, [init])
    if json and run.takes_stdout:
        raise SettingsError("--json needs standard output to itself; name a file for the records")
    learner = so.Learner(
        form.chosen_loss(),
        update.chosen(),
        l1=l1,
        l2=l2,
        intercept=False if form.no_intercept else None,
        columns=columns.columns(target),
        init=so.load(init) if init else None,
        hypothesis=form.hypothesis(),
    )
    settings = {"learner": learner, "format": reading.reading(), **given(ending), **given(run)}
    chosen = kafka.source(source)
    with display.live("starting") as show, cluster.connect() as client:
        outcome = so.consume(
            chosen, output=output, client=client, callback=_watcher(show), **settings
        )
    with redirect_stdout(sys.stderr if run.takes_stdout else sys.stdout):
        _tell(outcome, output, json, loss_was_chosen=not (form.loss or init))
    is_endless = ending.follow or source == ["-"] or isinstance(chosen, so.Kafka)
    if outcome.was_stopped and (ending.drain or not is_endless):
        display.note("interrupted before the end of the source")
        sys.exit(INTERRUPTED)


def _watcher(show: Callable[..., None]) -> Callable[["Status"], None]:
    """A terminal gets a live view, and anything else a line now and then."""
    is_live, shown_at = sys.stderr.isatty(), time.monotonic()

    def watch(status: "Status") -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at > (0.1 if is_live else _LOG_SECONDS):
            shown_at = time.monotonic()
            if is_live:
                show(*_lines(status))
            else:
                display.note("   ".join([time.strftime("%Y-%m-%d %H:%M:%S"), *_lines(status)]))

    return watch


def _lines(status: "Status") -> list[str]:
    now, lag = status.progress, "" if status.lag is None else f"   lag {status.lag:,}"
    return [
        f"{status.rows:,} rows   {status.rate:,.0f}/s{lag}   rejected {status.rejected:,}",
        f"loss {now.loss:.4g}   recent {now.recent_loss:.4g} "
        f"(baseline {now.recent_baseline_loss:.4g})   {now.metric_name} {now.recent_metric:.4g}",
        f"drift alarms {now.alarms:,}   unsaved for {status.checkpoint_age:.0f} s",
        *filter(None, [status.trouble]),
    ]


def _tell(outcome: "Outcome", output: Path, json: bool, loss_was_chosen: bool) -> None:
    from streamopt.data import describe

    now, loss = outcome.progress, outcome.learner.loss
    for line in describe(outcome.model.schema) if now.rows else ():
        display.note(f"read as {line}")
    counts = {name: getattr(outcome, name) for name in ("rejected", "unlabelled", "lost")}
    if json:
        rest = {
            "loss_name": loss and loss.name,
            "rejects": outcome.rejects and str(outcome.rejects),
        }
        display.print_json(asdict(now) | counts | rest)
        return
    facts = {
        "loss": loss and loss.name + " (chosen from the target)" * loss_was_chosen,
        "rows": f"{now.rows:,}",
        "mean loss": f"{now.loss:.6g} (baseline {now.baseline_loss:.6g})",
        "recent loss": f"{now.recent_loss:.6g} (baseline {now.recent_baseline_loss:.6g})",
        now.metric_name: f"{now.metric:.6g} (baseline {now.baseline_metric:.6g})",
        "drift alarms": now.alarms and f"{now.alarms:,}, the last at row {now.last_alarm_row:,}",
        "rejected": outcome.rejected and f"{outcome.rejected:,}, kept in {outcome.rejects}",
        "no target": outcome.unlabelled and f"{outcome.unlabelled:,}, scored but not learned",
        "lost": outcome.lost and f"{outcome.lost:,}, dropped by the source before being read",
        "saved to": str(output) if now.rows else "nothing, because no row was learned",
    }
    display.print_table((), [(name, fact) for name, fact in facts.items() if fact], left=2)
