"""`streamopt compare`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import streamopt as so
from streamopt.cli import display
from streamopt.cli.options import (
    ClusterOptions,
    ColumnOptions,
    FileOptions,
    Json,
    LossOptions,
    Target,
    check_output,
    given,
)
from streamopt.cli.parameters import Argument, Option
from streamopt.errors import SettingsError

if TYPE_CHECKING:
    from streamopt.compare import Study

_CONTENDERS = (
    "A batch solver, an online optimizer, batch, online or hybrid. Repeatable. "
    "Default: gd, bfgs, batch, sgd, online and hybrid."
)


@dataclass(frozen=True)
class StudyOptions:
    contenders: Annotated[list[str] | None, Option("NAME", _CONTENDERS, "--contender")] = None
    parts: Annotated[
        list[str] | None,
        Option("NAME", "Run only convergence, scale or drift. Repeatable.", "--part"),
    ] = None
    rows: Annotated[
        int | None, Option("N", "Use the first N rows, or generate N. Default: all, or a million.")
    ] = None
    budget: Annotated[
        float | None, Option("SECONDS", "For one run of one contender. Default: 10 with DATA.")
    ] = None
    target_loss: Annotated[float | None, Option("X", "The held-out loss that counts as close.")] = (
        None
    )
    l2: Annotated[float | None, Option("X", "Default: 1/rows to classify, else 0.")] = None
    l1: Annotated[float | None, Option("X", "Default: 0.")] = None
    seed: Annotated[int | None, Option("N", "For the held-out and the generated rows.")] = None


def compare(
    data: Annotated[
        list[str] | None, Argument("DATA", "Files, in time order. Default: built in.")
    ] = None,
    *,
    target: Target = None,
    output: Annotated[Path | None, Option("FILE", "The HTML report.", "-o --output")] = None,
    numbers: Annotated[Path | None, Option("FILE", "Save the measurements as JSON.")] = None,
    study: StudyOptions,
    loss: LossOptions,
    cluster: ClusterOptions,
    columns: ColumnOptions,
    reading: FileOptions,
    json: Json = False,
) -> None:
    """Race batch against online training, and say which wins."""
    from streamopt.model.container import replacing

    if not data and (columns, reading) != (ColumnOptions(), FileOptions()):
        raise SettingsError("options for columns and formats need DATA to go with them")
    files = reading.files(data) if data else None
    inputs = files.expanded() if files else []
    for path, other in ((output, numbers), (numbers, output)):
        if path is not None:
            check_output(path, [*inputs, other])
    settings = given(study)
    settings["loss"] = loss.chosen_loss()
    settings["columns"] = columns.columns(target) if data else None
    with display.live("starting") as show, cluster.connect() as client:
        result = so.compare(files, target, **settings, callback=show, client=client)
    display.print_json(result.to_dict()) if json else _print(result)
    if numbers is not None:
        with replacing(numbers) as file:
            file.write(result.to_json().encode())
    if output is not None:
        with display.live("drawing the report"):
            result.save(output)
        display.note(f"saved the report to {output}")


def _print(study: "Study") -> None:
    for findings in study.findings:
        display.say(f"== {findings.name} ==")
        display.say_wrapped(findings.description)
        for title, part in findings.parts:
            header, *rows = part.table()
            display.say("")
            display.print_table([title.upper(), *header[1:]], rows)
            for sentence in part.sentences:
                display.say_wrapped(sentence)
        display.say("")
    display.say("== Verdict ==")
    for findings in study.findings:
        display.say_wrapped(f"{findings.name}: {findings.advice.text}")
