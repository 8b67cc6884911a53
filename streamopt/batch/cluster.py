"""Start or join a Dask cluster, and know which of its workers can be relied on."""

from __future__ import annotations

import asyncio
import logging
import sys
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, TypeVar
from weakref import WeakKeyDictionary

from streamopt import __version__
from streamopt.errors import ClusterError, SettingsError

if TYPE_CHECKING:
    from distributed import Client, Future

T = TypeVar("T")

POLL_SECONDS = 0.1
# As Dask sets it up, glibc takes every array over 128 KiB from the system anew, page by page.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": 2**24, "MALLOC_TOP_PAD_": 2**25}
_log = logging.getLogger("streamopt")
_checked: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()


class WorkerLostError(ClusterError):
    """A worker went away during a call, which can be tried again without it."""


@contextmanager
def connect(workers: int | None = None, scheduler: str | None = None) -> Iterator[Client | None]:
    """A client of a new local cluster, or of a running scheduler; None if neither is asked for."""
    if workers is not None and scheduler is not None:
        raise SettingsError("give a number of workers or a scheduler's address, not both")
    if workers is not None and not (isinstance(workers, Integral) and workers >= 1):
        raise SettingsError(f"workers must be a whole number of at least 1, not {workers!r}")
    if workers is None and scheduler is None:
        yield None
        return
    from distributed import Client

    with ExitStack() as stack:
        address = scheduler if workers is None else stack.enter_context(_local_cluster(workers))
        try:
            client = stack.enter_context(Client(address, set_as_default=False))
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise ClusterError(f"cannot connect to the scheduler at {address}: {error}") from error
        Roster(client).check_versions()
        yield client


def wait_for_workers(client: Client) -> list[str]:
    """The addresses of the running workers, once there is one and all have this version."""
    roster = Roster(client)
    roster.wait_for_worker()
    roster.check_versions()
    return roster.running


def choose_client(client: Client | Literal[False] | None) -> Client | None:
    """The given client, or else the current one. False, or being inside a task, means none."""
    if client is False or (client is None and "distributed" not in sys.modules):
        return None
    from distributed import Client, get_worker

    if isinstance(client, Client):
        return client
    if client is not None:
        raise SettingsError(
            f"client must be a Dask Client, such as so.connect() gives, or False, not {client!r}"
        )
    try:
        get_worker()
    except ValueError:
        try:
            return Client.current()  # type: ignore[no-any-return]
        except ValueError:
            pass
    return None


def await_on(
    loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T], check: Callable[[], None]
) -> T:
    """Wait for work on another thread's loop. `check` is called meanwhile, and may raise."""
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        while not future.done():
            try:
                future.exception(POLL_SECONDS)
            except TimeoutError:
                check()
        return future.result()
    finally:
        future.cancel()


class Roster:
    """Makes calls that never wait for ever on a worker or scheduler that is dead or frozen."""

    def __init__(self, client: Client) -> None:
        import dask

        if client.asynchronous:
            raise SettingsError("an asynchronous Dask client is not supported")
        self.client = client
        self._loop = client.loop.asyncio_loop  # type: ignore[union-attr]
        self.workers: dict[str, dict[str, Any]] = {}
        self.looked_at = 0.0
        self.patience, self._silence = (
            dask.utils.parse_timedelta(dask.config.get(f"streamopt.{name}", default))
            for name, default in (("cluster-timeout", "60s"), ("worker-timeout", "20s"))
        )
        self._heartbeats: dict[str, tuple[float, float]] = {}
        self._waiting_since: float | None = None
        self.look()

    @property
    def running(self) -> list[str]:
        """Workers that take tasks: neither paused for lack of memory nor retiring."""
        return [address for address, info in self.workers.items() if info["status"] == "running"]

    def look(self) -> None:
        """Ask the scheduler who is there, and have it drop workers that have fallen silent."""
        self.workers = self.ask(lambda: self.client.scheduler.identity(n_workers=-1))["workers"]  # type: ignore[union-attr]
        now = self.looked_at = time.monotonic()
        for address, info in list(self.workers.items()):
            beat, since = self._heartbeats.get(address, (None, now))
            if info["last_seen"] != beat:
                self._heartbeats[address] = (info["last_seen"], now)
            elif now - since > self._silence and not self._is_excused(address, now - since):
                _log.warning("dropping worker %s, silent for %.0f s", address, now - since)
                self._drop(address)
        if self.running:
            self._waiting_since = None

    def ask(self, question: Callable[[], Awaitable[T]]) -> T:
        """Await a call to the scheduler."""
        deadline = time.monotonic() + self.patience

        def check() -> None:
            if time.monotonic() > deadline:
                raise ClusterError(f"the scheduler has not answered for {self.patience:g} s")

        try:
            return self._await(question, check)
        except OSError as error:
            raise ClusterError(f"lost the connection to the scheduler: {error}") from error

    def call(self, work: Callable[[], Awaitable[T]], workers: Collection[str]) -> T:
        """Await a call to some workers, for as long as all of them live."""

        def check() -> None:
            self.look()
            if lost := [address for address in workers if address not in self.workers]:
                raise WorkerLostError(f"lost worker {lost[0]}")

        return self._await(work, check)

    def start(self, work: Callable[[], Awaitable[Any]]) -> None:
        """Begin a call whose outcome does not matter."""

        async def run() -> None:
            with suppress(OSError):
                await asyncio.wait_for(work(), self._silence)

        if self.client.status == "running":
            asyncio.run_coroutine_threadsafe(run(), self._loop)

    def result(self, future: Future[T], name: str) -> T:
        """The value of a task, which `name` describes in an error."""
        from distributed import KilledWorker

        def check() -> None:
            if time.monotonic() - self.looked_at > POLL_SECONDS:
                self.look()
                self.note_waiting()

        while not future.done():
            time.sleep(0.002)
            check()
        if future.cancelled():
            raise ClusterError(
                f"{name} is gone and cannot be rebuilt: it was cancelled, or comes from"
                " scattered data that was lost with its worker"
            )
        try:
            return self._await(future.result, check)  # type: ignore[arg-type]
        except KilledWorker as error:
            raise ClusterError(f"workers keep dying while they work on {name}") from error

    def note_waiting(self) -> None:
        """Call while waiting for the cluster: says so, then gives up, if no worker is running."""
        if self.running:
            return
        lack = "every worker is paused or retiring" if self.workers else "it has no workers"
        if self._waiting_since is None:
            self._waiting_since = time.monotonic()
            _log.warning("waiting up to %g s for the cluster: %s", self.patience, lack)
        elif time.monotonic() - self._waiting_since > self.patience:
            raise ClusterError(
                f"waited {self.patience:g} s for the cluster, but {lack}; the Dask setting"
                " streamopt.cluster-timeout allows longer"
            )

    def wait_for_worker(self) -> None:
        if self.running:
            return
        demand = self.client.submit(int, pure=False)  # An adaptive cluster grows only for tasks.
        try:
            while not self.running:
                self.note_waiting()
                time.sleep(POLL_SECONDS)
                self.look()
        finally:
            demand.release()

    def check_versions(self) -> None:
        """Name every process that lacks streamopt or has another version of it."""

        def version() -> str | None:  # Local, so that it travels by value.
            try:
                return str(__import__("streamopt").__version__)
            except (ImportError, AttributeError):
                return None

        checked = _checked.setdefault(self.client, set())
        found = self.run_on_each(version, [a for a in self.workers if a not in checked])
        if "the scheduler" not in checked:  # It unpickles the functions in a graph.
            found["the scheduler"] = self.ask(lambda: self.client.run_on_scheduler(version))
        faults = [
            f"{name} has {'no streamopt' if theirs is None else theirs}"
            for name, theirs in found.items()
            if theirs != __version__
        ]
        if faults:
            raise ClusterError(f"the cluster needs streamopt {__version__}: {', '.join(faults)}")
        checked.update(found)

    def run_on_each(self, function: Callable[..., Any], workers: list[str]) -> dict[str, Any]:
        """`Client.run`, leaving out the workers that go away meanwhile."""
        while workers := [address for address in workers if address in self.workers]:
            try:
                answers = self.call(
                    lambda: self.client.run(function, workers=workers, on_error="return"), workers
                )
            except WorkerLostError:
                continue
            for address, answer in answers.items():
                if isinstance(answer, Exception) and not isinstance(answer, OSError):
                    raise ClusterError(f"worker {address} failed: {answer!r}") from answer
            return {a: answer for a, answer in answers.items() if not isinstance(answer, OSError)}
        return {}

    def _await(self, work: Callable[[], Awaitable[T]], check: Callable[[], None]) -> T:
        async def run() -> T:
            return await work()

        def check_both() -> None:
            self._check_connection()
            check()

        self._check_connection()
        return await_on(self._loop, run(), check_both)

    def _check_connection(self) -> None:
        if self.client.status != "running":
            raise ClusterError("lost the connection to the scheduler, or the client was closed")

    def _is_excused(self, address: str, seconds: float) -> bool:
        """Other people's tasks may hold the GIL, and so stop the heartbeat, for much longer."""
        if seconds > 6 * self._silence:
            return False
        tasks = self.ask(self.client.processing).get(address, ())
        return any("streamopt" not in str(key) for key in tasks)

    def _drop(self, address: str) -> None:
        """Do what the scheduler would after five minutes, so that it rebuilds the lost chunks."""

        async def remove(dask_scheduler: Any) -> None:
            await dask_scheduler.remove_worker(address, close=False, stimulus_id="streamopt")

        self.ask(lambda: self.client.run_on_scheduler(remove))
        del self.workers[address]


@contextmanager
def _local_cluster(workers: int) -> Iterator[Any]:
    import dask
    from dask.system import CPU_COUNT
    from distributed import LocalCluster
    from distributed.system import MEMORY_LIMIT

    name = "distributed.nanny.pre-spawn-environ"
    with dask.config.set({name: _MALLOC | dask.config.get(name)}):
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=max(CPU_COUNT // workers, 1),
            memory_limit=MEMORY_LIMIT // workers,
            host="127.0.0.1",
            dashboard_address=None,
            # Left to its defaults, the dashboard would listen on every interface.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            # Ctrl-C reaches the whole process group, but the client must finish first.
            preload=["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"],
            silence_logs=logging.CRITICAL,  # A task's error is raised here anyway.
        )
    with cluster:
        yield cluster
