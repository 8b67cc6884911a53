"""What a run writes, where, and how often."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

from streamopt.data.output import output_format
from streamopt.errors import SettingsError
from streamopt.paths import check_local, check_writable, is_among, is_device
from streamopt.stream.journals import STANDARD_STREAMS
from streamopt.stream.lessons import Layout

CHECKPOINT_ROWS, CHECKPOINT_SECONDS, MERGE_SECONDS = 10_000_000, 30.0, 2.0


@dataclass(frozen=True, kw_only=True)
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
            if not (isinstance(value := getattr(self, name), Real) and 0 < float(value) < math.inf):
                raise SettingsError(f"--{name.replace('_', '-')} must be above 0, not {value!r}")
        object.__setattr__(self, "checkpoint_rows", math.ceil(self.checkpoint_rows))  # 1e6 will do.
        if self.id_column is not None and self.predictions is None:
            raise SettingsError("--id needs --predictions")
        if self.id_column in ("prediction", "probability"):
            raise SettingsError(f"the id column cannot be {self.id_column!r}, which is written too")
        self._check_paths()

    def _check_paths(self) -> None:
        folder, files = self.checkpoint, self.files
        if folder is not None:
            check_local(folder)
            if is_among(folder, files) or (folder.exists() and not folder.is_dir()):
                raise SettingsError(f"the checkpoint needs a folder, but {folder} is a file")
        for number, path in enumerate(files):
            if is_among(path, files[:number]):
                raise SettingsError("the model, the rejects and the predictions each need a file")
            if not (folder and not folder.exists() and path.resolve().parent == folder.resolve()):
                check_writable(path)

    @property
    def rejects(self) -> Path:
        """Rejects are kept whether or not a file is named for them."""
        if self.chosen_rejects is not None:
            return self.chosen_rejects
        if self.checkpoint is not None:
            return self.checkpoint / "rejects.jsonl"
        if self.output is not None and self.output.name and not is_device(self.output):
            return self.output.with_name(f"{self.output.name}.rejects.jsonl")
        return Path("streamopt.rejects.jsonl")

    @property
    def files(self) -> list[Path]:
        """What is written, apart from checkpoints and the process's own streams."""
        journals = (self.rejects, self.predictions)
        paths = [self.output, *(path for path in journals if path not in STANDARD_STREAMS)]
        return [path for path in paths if path is not None]

    @property
    def layout(self) -> Layout | None:
        if self.predictions is None:
            return None
        if (format := output_format(self.predictions)) == "parquet":
            raise SettingsError(f"cannot append to {self.predictions}; use .csv, .tsv or .jsonl")
        return Layout(format, self.id_column)
