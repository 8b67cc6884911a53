"""Checks on a file that is to be written, made before any work so that none is wasted."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from streamopt.errors import SettingsError


def check_local(path: Path) -> None:
    """As a Path, s3://bucket/state would quietly be a folder called "s3:"."""
    if re.match(r"\w\w+:/", str(path)):
        raise SettingsError(f"cannot write to {path.parts[0]}//…: this needs a local path")


def check_writable(path: Path) -> None:
    check_local(path)
    target = path.resolve()
    if path == Path("-"):
        raise SettingsError("cannot write '-': this output needs the name of a file")
    if target.is_dir():
        raise SettingsError(f"cannot write {path}: it is a folder")
    if not target.parent.is_dir():
        raise SettingsError(f"cannot write {path}: there is no folder {path.parent}")
    # A file is replaced through its folder, but a device or a pipe is written in place.
    gates = [path] if is_device(path) else [target.parent, target]
    if any(gate.exists() and not os.access(gate, os.W_OK) for gate in gates):
        raise SettingsError(f"cannot write {path}: permission denied")


def is_among(path: Path, others: Iterable[str | Path | None]) -> bool:
    """Whether writing `path` would destroy one of `others`, under whatever name."""
    local = (Path(str(other).removeprefix("file://")) for other in others if other)
    return not is_device(path) and any(_is_same(path, other) for other in local)


def is_device(path: Path) -> bool:
    return path.exists() and not (path.is_file() or path.is_dir())


def _is_same(one: Path, other: Path) -> bool:
    both_exist = one.exists() and other.exists()
    return one.samefile(other) if both_exist else one.resolve() == other.resolve()
