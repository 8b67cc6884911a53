"""Prometheus metrics at /metrics, and a health check at /health."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from prometheus_client import CollectorRegistry, Metric, MetricsHandler, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from streamopt.errors import SettingsError
from streamopt.stream.status import Status

_STALL_SECONDS = 120.0


class _Board(Collector):
    """Holds the latest status."""

    def __init__(self) -> None:
        self._status: Status | None = None
        self._posted_at = time.monotonic()

    def post(self, status: Status) -> None:
        self._status, self._posted_at = status, time.monotonic()

    @property
    def fault(self) -> str | None:
        if self._status is None:
            return "starting"
        silence = time.monotonic() - self._posted_at
        return f"stalled for {silence:.0f} s" if silence > _STALL_SECONDS else self._status.trouble

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("streamopt_healthy", "Whether /health passes.", not self.fault)
        if (status := self._status) is None:
            return  # Zeros would look like counters that were reset.
        progress, age = status.progress, status.checkpoint_age + time.monotonic() - self._posted_at
        counters = {
            "rows": (status.rows, "Rows learned over the model's life."),
            "rejects": (status.rejected, "Records set aside."),
            "unlabelled": (status.unlabelled, "Rows scored but not learned, for lack of a target."),
            "lost": (status.lost, "Records that the source dropped unread."),
            "drift_alarms": (progress.alarms, "Times that the loss rose beyond its usual range."),
        }
        gauges = {
            "rows_per_second": (status.rate, "Records read, over the last few seconds."),
            "lag_records": (status.lag, "Records waiting in the source."),
            "loss": (progress.loss, "Mean loss, each row predicted before it was learned."),
            "recent_loss": (progress.recent_loss, "The same over about a thousand rows."),
            "recent_baseline_loss": (progress.recent_baseline_loss, "That of a constant guess."),
            "checkpoint_age_seconds": (age, "Age of the oldest work that is not saved."),
        }
        for family, figures in ((CounterMetricFamily, counters), (GaugeMetricFamily, gauges)):
            for name, (value, meaning) in figures.items():
                if value is not None:
                    yield family(f"streamopt_{name}", meaning, value)


@contextmanager
def serving(address: str) -> Iterator[Callable[[Status], None]]:
    """Serve at HOST:PORT, or at PORT on loopback, whatever status the function was last given."""
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 65536):
        raise SettingsError(f"the metrics address must be HOST:PORT or PORT, not {address!r}")
    board, registry = _Board(), CollectorRegistry()
    registry.register(board)
    ProcessCollector(registry=registry)

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host.strip("[]") or "127.0.0.1", int(port)), _handler(board, registry))
    except OSError as error:
        raise SettingsError(f"cannot serve metrics at {address}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield board.post
        finally:
            server.shutdown()


def _handler(board: _Board, collectors: CollectorRegistry) -> type[MetricsHandler]:
    class Handler(MetricsHandler):
        registry, timeout = collectors, 10

        def do_GET(self) -> None:
            path, fault = self.path.partition("?")[0], board.fault
            if path in ("/", "/metrics"):
                super().do_GET()
            elif path in ("/health", "/healthz"):
                self.send_response(HTTPStatus.SERVICE_UNAVAILABLE if fault else HTTPStatus.OK)
                self.send_header("Content-Type", "text/plain; charset=utf-8")
                self.end_headers()
                self.wfile.write(f"{fault or 'ok'}\n".encode())
            else:
                self.send_error(HTTPStatus.NOT_FOUND)

    return Handler
