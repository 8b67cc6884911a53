"""The checkpoint folder: the newest checkpoint, the one before it, and a lock."""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamopt.errors import InputError, SettingsError
from streamopt.model import container
from streamopt.model.container import State

log = logging.getLogger(__name__)

_KIND = "checkpoint"


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system frees the lock however this one ends."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with open(self.folder / "lock", "ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                message = f"{self.folder} is in use by another process; stop that one first"
                raise SettingsError(message) from None
            for leftover in self.folder.glob(f".*.{_KIND}.*.partial"):
                leftover.unlink()
            yield

    def load(self) -> State | None:
        """The newest whole checkpoint, if any was ever written."""
        damaged: dict[Path, InputError] = {}
        for path in reversed(self._paths()):
            try:
                state = container.read(path, _KIND)
            except InputError as error:
                damaged[path] = error
                continue
            for skipped, fault in damaged.items():
                log.warning("%s; falling back to %s", fault, path)
                skipped.replace(skipped.with_suffix(".damaged"))
            return state
        if damaged:
            newest = next(iter(damaged.values()))
            raise InputError(f"{newest}, and {self.folder} has no earlier checkpoint that loads")
        return None

    def save(self, state: State) -> None:
        earlier = self._paths()
        number = int(earlier[-1].stem) + 1 if earlier else 0
        container.write(self.folder / f"{number:012}.{_KIND}", _KIND, state)
        for path in earlier[:-1]:
            path.unlink()

    def _paths(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]" * 12 + f".{_KIND}"))
