"""Tables and records to numeric blocks, by one path for both regimes."""

from typing import TYPE_CHECKING, Any

from streamopt.data.arrays import raise_if_non_finite
from streamopt.data.block import Block, Floats
from streamopt.data.columns import Columns
from streamopt.data.encoder import Encoder
from streamopt.data.frames import as_table
from streamopt.data.labels import Label, Labels, sorted_classes
from streamopt.data.output import TableWriter, table_bytes, terminal_safe
from streamopt.data.readers.files import Files, as_files
from streamopt.data.readers.formats import SAMPLE_BYTES, Format
from streamopt.data.readers.sources import open_bytes
from streamopt.data.remarks import describe, id_like
from streamopt.data.schema import Schema
from streamopt.data.surveys import Survey, merge_surveys, survey
from streamopt.data.table import Reject, Table

if TYPE_CHECKING:
    from streamopt.data.readers.parser import Parser

__all__ = [
    "SAMPLE_BYTES",
    "Block",
    "Columns",
    "Encoder",
    "Files",
    "Floats",
    "Format",
    "Label",
    "Labels",
    "Parser",
    "Reject",
    "Schema",
    "Survey",
    "Table",
    "TableWriter",
    "as_files",
    "as_table",
    "describe",
    "id_like",
    "merge_surveys",
    "open_bytes",
    "raise_if_non_finite",
    "sorted_classes",
    "survey",
    "table_bytes",
    "terminal_safe",
]


def __getattr__(name: str) -> Any:
    if name != "Parser":  # It imports Arrow, which arrays do not need.
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from streamopt.data.readers.parser import Parser

    return Parser
