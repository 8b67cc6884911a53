"""What a run writes, where, and how often."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

from streamopt.data.output import output_format
from streamopt.errors import SettingsError
from streamopt.stream.lessons import Layout

CHECKPOINT_ROWS, CHECKPOINT_SECONDS, MERGE_SECONDS = 10_000_000, 30.0, 2.0


@dataclass(frozen=True)
class Plan:
    checkpoint: Path | None
    output: Path | None
    chosen_rejects: Path | None
    predictions: Path | None
    id_column: str | None
    checkpoint_rows: int
    checkpoint_seconds: float
    merge_seconds: float

    def __post_init__(self) -> None:
        for name in ("checkpoint_rows", "checkpoint_seconds", "merge_seconds"):
            if not 0 < (value := getattr(self, name)) < math.inf:
                raise SettingsError(f"--{name.replace('_', '-')} must be above 0, not {value}")
        if self.id_column is not None and self.predictions is None:
            raise SettingsError("--id needs --predictions")
        if self.id_column in ("prediction", "probability"):
            raise SettingsError(f"the id column cannot be {self.id_column!r}, which is written too")
        if len({path.resolve() for path in self.files}) < len(self.files):
            raise SettingsError("the model, the rejects and the predictions each need a file")
        for path in self.files:
            folder = path.resolve().parent
            if not (folder.is_dir() or (self.checkpoint and folder == self.checkpoint.resolve())):
                raise SettingsError(f"cannot write {path}: there is no folder {path.parent}")
            if path == Path("-"):
                raise SettingsError("cannot write '-'; standard output is /dev/stdout")
            if path.is_dir():
                raise SettingsError(f"cannot write {path}: it is a folder")

    @property
    def rejects(self) -> Path:
        """Rejects are kept whether or not a file is named for them."""
        if self.chosen_rejects is not None:
            return self.chosen_rejects
        if self.checkpoint is not None:
            return self.checkpoint / "rejects.jsonl"
        if self.output is not None and (self.output.is_file() or not self.output.exists()):
            return self.output.with_name(f"{self.output.name}.rejects.jsonl")
        return Path("streamopt.rejects.jsonl")

    @property
    def files(self) -> list[Path]:
        """The files that are written, devices aside."""
        paths = (self.output, self.rejects, self.predictions)
        return [path for path in paths if path is not None and not path.is_char_device()]

    @property
    def layout(self) -> Layout | None:
        if self.predictions is None:
            return None
        if (format := output_format(self.predictions)) == "parquet":
            raise SettingsError(f"cannot append to {self.predictions}; use .csv, .tsv or .jsonl")
        return Layout(format, self.id_column)
