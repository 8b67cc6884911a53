"""`streamopt predict`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import streamopt as so
from streamopt.cli import display
from streamopt.cli.options import ClusterOptions, Data, FileOptions, ModelFile, check_output
from streamopt.cli.parameters import Option

_OUTPUT = "A file, or a folder (end it with /) that gets one file for each part. Default: stdout."


def predict(
    model: ModelFile,
    data: Data,
    *,
    output: Annotated[str | None, Option("PATH", _OUTPUT, "-o --output")] = None,
    output_format: Annotated[
        str | None, Option("F", "csv, tsv, jsonl or parquet. Default: by the name, else csv.")
    ] = None,
    id: Annotated[str | None, Option("COL", "Copy this column into the output.")] = None,
    offset: Annotated[str | None, Option("COL", "The offset. Default: as trained.")] = None,
    cluster: ClusterOptions,
    reading: FileOptions,
) -> None:
    """Write a prediction for each row, in order."""
    loaded, files = so.load(model), reading.files(data)
    output = None if output == "-" else output
    if output is not None and not (
        "://" in output or output.endswith("/") or os.path.isdir(output)
    ):
        check_output(Path(output), [model, *files.expanded()])
    with display.live("predicting", wanted=output is not None) as show, cluster.connect() as client:
        rows = so.write_predictions(
            loaded,
            files,
            sys.stdout.buffer if output is None else output,
            format=output_format,
            id_column=id,
            offset=offset,
            callback=lambda rows: show(f"predicted {rows:,} rows"),
            client=client or False,
        )
    if output is None:
        sys.stdout.flush()
    else:
        display.note(f"wrote {rows:,} predictions to {output}")
