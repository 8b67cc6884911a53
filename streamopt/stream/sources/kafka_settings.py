"""Which topic to read, and how to reach it."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from streamopt.errors import SettingsError
from streamopt.model.container import FilePath

SCHEME = "kafka://"

_URL = re.compile(rf"{SCHEME}(?P<servers>[^/@?]+)/(?P<topic>[A-Za-z0-9._-]+)")
_SECRET = re.compile("password|secret|passphrase|jaas|\\.pem|oauthbearer\\.config")
_SERVERS = ("bootstrap.servers", "metadata.broker.list")
# Counting each record once rests on these.
_FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "enable.partition.eof": True,
    # Asking about a mistyped topic would otherwise make it, and then wait on it for ever.
    "allow.auto.create.topics": False,
}
_DEFAULTS = {
    "isolation.level": "read_committed",
    "client.id": "streamopt",
    "log_level": 0,  # Faults reach us through `error_cb`.
    "fetch.queue.backoff.ms": 10,  # The usual second would starve a backlog.
    "reconnect.backoff.max.ms": 2000,
    "socket.keepalive.enable": True,
}


@dataclass(frozen=True)
class Kafka:
    """A topic, as `kafka://host:port[,host:port...]/topic`.

    `properties` names a file of librdkafka settings, such as those for TLS and SASL. Each process
    reads it for itself, so its secrets are never stored or sent. `start` is where to begin when
    there is no checkpoint.
    """

    url: str
    properties: FilePath | None = None
    start: Literal["earliest", "latest"] = "earliest"

    def __post_init__(self) -> None:
        if not _URL.fullmatch(self.url):  # Not echoed: it may hold a password.
            raise SettingsError(
                "a Kafka source is kafka://host:port/topic; "
                "credentials belong in the file that --kafka-properties names"
            )
        if not isinstance(self.properties, str | PathLike | None):
            raise SettingsError("properties must name a file, so that secrets are never sent")
        if self.start not in ("earliest", "latest"):
            raise SettingsError(f"start must be 'earliest' or 'latest', not {self.start!r}")

    @property
    def topic(self) -> str:
        return self.url.rpartition("/")[2]

    def client_settings(self) -> dict[str, Any]:
        chosen = {} if self.properties is None else _read_properties(Path(self.properties))
        servers = self.url.removeprefix(SCHEME).partition("/")[0]
        defaults = {**_DEFAULTS, "group.id": f"streamopt-{self.topic}"}
        return {**defaults, **chosen, **_FIXED, "bootstrap.servers": servers}


def without_secrets(text: str, settings: dict[str, Any]) -> str:
    for name, value in settings.items():
        if value and _SECRET.search(name):
            text = text.replace(value, "[hidden]")
    return " ".join(text.split())


def _read_properties(path: Path) -> dict[str, str]:
    properties = {}
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeError:
        raise SettingsError(f"{path} is not a text file of name=value lines in UTF-8") from None
    for number, line in enumerate(lines, 1):
        name, equals, value = (part.strip() for part in line.partition("="))
        if not line.strip() or name.startswith(("#", "!")):
            continue
        if not equals:
            raise SettingsError(f"{path}, line {number}: expected name=value")
        if name in (*_FIXED, *_SERVERS):
            raise SettingsError(f"{path}, line {number}: streamopt sets {name} itself; remove it")
        properties[name] = value
    return properties
