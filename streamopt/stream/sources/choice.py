"""From what the user named to a source, refusing options that it has no use for."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from streamopt.data import Files, as_files
from streamopt.data.readers.cutting import is_parquet
from streamopt.data.readers.sources import display_name, is_plain, is_url
from streamopt.errors import SettingsError
from streamopt.stream.sources.base import Reading, Source
from streamopt.stream.sources.files import FileSource
from streamopt.stream.sources.follow import FollowedFiles
from streamopt.stream.sources.kafka_settings import SCHEME, Kafka
from streamopt.stream.sources.pipes import ItemSource, PipeSource


def choose_source(
    given: Any, reading: Reading, follow: bool, drain: bool, skip_lost: bool
) -> Source:
    if follow and drain:
        raise SettingsError("give --follow or --drain, not both")
    if isinstance(given, str) and given.startswith(SCHEME):
        given = Kafka(given)
    if isinstance(given, Kafka):
        from streamopt.stream.sources.kafka import KafkaSource

        return KafkaSource(
            f"the topic {given.topic}", _by_message(reading), given, drain, skip_lost
        )
    source = _pipe(given, reading)
    if source is None and (files := as_files(given)) is not None:
        return _files(files, reading, follow, skip_lost)
    if follow or skip_lost:
        raise SettingsError("--follow and --skip-lost apply only to files and topics")
    return source or _items(given, reading)


def _pipe(given: Any, reading: Reading) -> Source | None:
    if isinstance(given, str | os.PathLike):
        if given == "-":
            # Python aborts if it exits while another thread is blocked in the buffered one.
            file = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
            return PipeSource("standard input", reading, file)
        if os.path.exists(given) and not (os.path.isfile(given) or os.path.isdir(given)):
            return PipeSource(os.fspath(given), reading, os.fspath(given))
    if isinstance(given, io.TextIOBase):
        raise SettingsError("open the file in binary mode, or give its path")
    if isinstance(given, io.BufferedIOBase | io.RawIOBase):
        return PipeSource("the stream", reading, given)  # type: ignore[arg-type]
    return None


def _files(files: Files, reading: Reading, follow: bool, skip_lost: bool) -> Source:
    patterns: Any = files.paths
    if any(path == "-" or path.startswith(SCHEME) for path in patterns):
        raise SettingsError("a topic or standard input must be the only source")
    found = files.expanded()
    paths = {_in_full(path): display_name(path) for path in found}
    if len(paths) < len(found):
        raise SettingsError("a file is named twice, and each record can count only once")
    name = ", ".join(display_name(_in_full(pattern)) for pattern in patterns)
    is_exact = list(paths) == [_in_full(pattern) for pattern in patterns]
    kind = FollowedFiles if follow else FileSource
    source = kind(name, reading, paths, len(paths) > 1 or not is_exact, skip_lost)
    if follow and not is_exact:
        raise SettingsError("--follow needs each file named, not a folder or a pattern")
    for path in paths if follow else ():
        if (
            is_parquet(path, reading.format)
            or is_url(path)
            or not is_plain(path, reading.format.encoding)
        ):
            raise SettingsError(
                f"cannot follow {paths[path]}: it is not a local file of UTF-8 text"
            )
    return source


def _in_full(path: str) -> str:
    return path if is_url(path) else os.path.abspath(os.path.expanduser(path))


def _items(given: Any, reading: Reading) -> Source:
    if not isinstance(given, Iterable) or isinstance(given, Mapping) or hasattr(given, "shape"):
        raise SettingsError(
            f"cannot consume a {type(given).__name__}; a source is a path, '-', a kafka:// URL or "
            "an iterable of records, and Learner.learn takes arrays and frames"
        )
    columns = replace(reading.columns, target=reading.columns.target or "target")
    return ItemSource("the iterable", _by_message(replace(reading, columns=columns)), given)


def _by_message(reading: Reading) -> Reading:
    """The format is never guessed from messages, or a bad first one would settle it for good."""
    format = reading.format
    name = format.format or ("csv" if format.names or format.header is False else "jsonl")
    if name == "parquet" or format.header or format.skip_lines:
        raise SettingsError("each message is one record: no header, lines to skip or Parquet")
    if name in ("csv", "tsv") and not format.names and format.header is None:
        raise SettingsError("CSV messages have no header, so name their columns with --names")
    return replace(reading, format=replace(format, format=name))
