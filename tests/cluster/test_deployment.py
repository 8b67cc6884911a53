"""docker-compose.yml's own commands and health checks, run as local processes."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import uuid
from contextlib import ExitStack
from graphlib import TopologicalSorter
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
import yaml

import streamopt as so
from tests.cluster.tasks import eventually

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_compose_accepts_the_file():
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not installed")
    subprocess.run(["docker-compose", "config", "--quiet"], cwd=ROOT, check=True)


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)


class Deployment:
    """Hosts become loopback, ports become free ones, and volumes become folders."""

    def __init__(self, folder, broker, stack):
        self.folder, self.stack, self.processes = folder, stack, {}
        with ExitStack() as held:
            self.ports = {
                port: str(
                    held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                )
                for port in ("8786", "8787", "8790", "9108")
            }
        self.names = self.ports | {
            "kafka:9092": broker,
            "orders": f"orders-{uuid.uuid4().hex}",
            "0.0.0.0": "127.0.0.1",
            "//scheduler": "//127.0.0.1",
            "/history": str(folder / "history"),
            "/state": str(folder / "state"),
        }
        (folder / "state").mkdir()

    def local(self, words):
        pattern = "|".join(map(re.escape, self.names))
        words = [re.sub(pattern, lambda found: self.names[found[0]], word) for word in words]
        return [sys.executable, *(words[1:] if words[0] == "python" else ["-m", *words])]

    def start(self, name):
        service = SERVICES[name]
        for other, needed in service.get("depends_on", {}).items():
            if needed["condition"] == "service_completed_successfully":
                assert self.processes[other].wait(200) == 0
            elif needed["condition"] == "service_healthy" and other in self.processes:
                eventually(lambda other=other: self.is_healthy(other), 120)
        command = self.local(shlex.split(service["command"]))
        if name == "worker":  # In a container it would listen on its own network's address.
            command += ["--host", "127.0.0.1"]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        self.processes[name] = subprocess.Popen(command, cwd=self.folder, env=environment)
        self.stack.callback(self.stop, self.processes[name])

    def stop(self, process):
        process.terminate()
        try:
            return process.wait(60)
        finally:
            process.kill()

    def is_healthy(self, name):
        assert self.processes[name].poll() is None, f"{name} has ended"
        command = self.local(SERVICES[name]["healthcheck"]["test"][1:])
        return subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 0

    def rows_learned(self):
        url = f"http://127.0.0.1:{self.ports['9108']}/metrics"
        with build_opener(ProxyHandler({})).open(url) as reply:
            return float(re.search(rb"^streamopt_rows\w* (\S+)", reply.read(), re.M)[1])


def test_the_job_fits_the_history_and_the_consumer_goes_on(kafka, tmp_path):
    graph = {name: service.get("depends_on", ()) for name, service in SERVICES.items()}
    with ExitStack() as stack:
        deployment = Deployment(tmp_path, kafka.address, stack)
        for name in TopologicalSorter(graph).static_order():
            if "build" in SERVICES[name]:
                deployment.start(name)
        batch = so.load(tmp_path / "state/batch.model")
        for is_restart in (False, True):
            if is_restart:
                deployment.start("consumer")
            eventually(lambda: deployment.is_healthy("consumer"), 120)
            goal = max(deployment.rows_learned(), 1) + 1000
            eventually(lambda goal=goal: deployment.rows_learned() >= goal, 120)
            assert deployment.stop(deployment.processes["consumer"]) == 0
    coef = dict(zip(batch.feature_names, batch.coef, strict=True))
    assert [coef["distance"], coef["items"]] == pytest.approx([1 / 300, 0.3], rel=0.05)
    online = so.load(tmp_path / "state/online.model")
    assert online.feature_names == batch.feature_names
    assert not np.array_equal(online.coef, batch.coef)
