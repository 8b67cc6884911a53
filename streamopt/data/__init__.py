"""Tables and records to numeric blocks, by one path for both regimes."""

from streamopt.data.arrays import raise_if_non_finite
from streamopt.data.block import Block, Floats
from streamopt.data.columns import Columns
from streamopt.data.encoder import Encoder
from streamopt.data.frames import as_table
from streamopt.data.labels import MAX_CLASSES, Label, Labels, sorted_classes
from streamopt.data.remarks import describe, id_like
from streamopt.data.schema import Schema
from streamopt.data.surveys import Survey, merge_surveys, survey
from streamopt.data.table import Table

__all__ = [
    "MAX_CLASSES",
    "Block",
    "Columns",
    "Encoder",
    "Floats",
    "Label",
    "Labels",
    "Schema",
    "Survey",
    "Table",
    "as_table",
    "describe",
    "id_like",
    "merge_surveys",
    "raise_if_non_finite",
    "sorted_classes",
    "survey",
]
