"""Brokers for tests and benchmarks: one Apache Kafka node on loopback, or librdkafka's mock."""

import hashlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic

POM = Path(__file__).with_name("kafka-pom.xml")
JAVA = ["java", "-Xmx400m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
USER, PASSWORD = "reader", "sesame-4711"

SETTINGS = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:{plain},SASL_SSL://127.0.0.1:{secure},\
CONTROLLER://127.0.0.1:{controller}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
log.dirs={folder}/log
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
log.cleaner.enable=false
log.index.size.max.bytes=1048576
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_ssl.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required user_{user}="{password}";
ssl.keystore.type=PKCS12
ssl.keystore.location={folder}/keys.p12
ssl.keystore.password={password}
"""


def can_run_kafka():
    return all(shutil.which(program) for program in ("java", "keytool", "mvn"))


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def kafka_jars():
    """The folder of the broker's jars, which Maven fetches on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "streamopt-tests")
    jars = cache / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if not jars.exists():
        cache.mkdir(parents=True, exist_ok=True)
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
        with tempfile.TemporaryDirectory(dir=cache) as partial:
            _run("mvn", "-B", "-q", "-f", POM, goal, f"-DoutputDirectory={partial}/jars")
            if not jars.exists():
                Path(partial, "jars").rename(jars)
    return jars


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{(done.stdout + done.stderr)[-3000:]}")


class Broker:
    """What both kinds of broker offer."""

    address: str

    def url(self, topic):
        return f"kafka://{self.address}/{topic}"

    def producer(self, settings=None):
        return Producer({"bootstrap.servers": self.address, "log_level": 0, **(settings or {})})

    def send(self, topic, values, partitions=(0,)):
        """Deal `values` out to `partitions` in turn, and wait until the broker has them."""
        failures = []
        producer = self.producer(
            {
                "enable.idempotence": True,
                "queue.buffering.max.messages": 0,
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _: failures.append(error),
            }
        )
        producer.list_topics(topic, timeout=60)
        for index, value in enumerate(values):
            producer.produce(topic, value, partition=partitions[index % len(partitions)])
        assert producer.flush(60) == 0
        assert not failures


class MockBroker(Broker):
    """Has no admin operations; every topic has four partitions."""

    def __enter__(self):
        self._host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (node,) = self._host.list_topics(timeout=30).brokers.values()
        self.address = f"{node.host}:{node.port}"
        return self

    def __exit__(self, *_):
        del self._host

    def create_topic(self, partitions=1):
        assert partitions <= 4
        name = f"topic-{uuid.uuid4().hex[:8]}"
        self._host.list_topics(name, timeout=30)
        return name


class ApacheKafka(Broker):
    """One KRaft node. `secure_address` asks for TLS and for USER and PASSWORD."""

    def __init__(self, folder):
        self.folder = Path(folder)
        plain, secure, controller = free_ports(3)
        self.address, self.secure_address = f"127.0.0.1:{plain}", f"127.0.0.1:{secure}"
        self.certificate = self.folder / "broker.pem"
        self._settings = self.folder / "server.properties"
        ports = {"plain": plain, "secure": secure, "controller": controller}
        self._settings.write_text(
            SETTINGS.format(folder=self.folder, user=USER, password=PASSWORD, **ports)
        )
        self._java = [*JAVA, "-cp", f"{kafka_jars()}/*"]

    def __enter__(self):
        self._make_certificate()
        storage = ["format", "--cluster-id", uuid.uuid4().hex[:21] + "A", "-c", self._settings]
        _run(*self._java, "kafka.tools.StorageTool", *storage)
        self.start()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def start(self):
        log = self.folder / "broker.log"
        with log.open("ab") as output:
            command = [*self._java, "kafka.Kafka", self._settings]
            self._process = subprocess.Popen(command, stdout=output, stderr=output)
        quick = {"reconnect.backoff.max.ms": 200, "log_level": 0}
        only_asking = {"allow.auto.create.topics": False}
        self.admin = AdminClient({"bootstrap.servers": self.address, **quick, **only_asking})
        try:
            self._wait_until(lambda: self.admin.list_topics(timeout=1).brokers)
        except BaseException:
            self.__exit__()
            raise

    def stop(self):
        """Shut down in good order, keeping the topics for the next `start`."""
        self._process.terminate()
        self._process.wait()

    def create_topic(self, partitions=1, name=None):
        name = name or f"topic-{uuid.uuid4().hex[:8]}"
        self.admin.create_topics([NewTopic(name, partitions)])[name].result()
        self.wait_for_partitions(name, partitions)
        return name

    def wait_for_partitions(self, topic, count):
        self._wait_until(
            lambda: len(self.admin.list_topics(topic, timeout=1).topics[topic].partitions) == count
        )

    def _wait_until(self, ready):
        deadline = time.monotonic() + 180
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                if ready():
                    return
            except KafkaException:
                pass
            time.sleep(0.05)
        log = (self.folder / "broker.log").read_text()
        raise RuntimeError(f"the broker is not ready:\n{log[-3000:]}")

    def _make_certificate(self):
        store = ["-keystore", self.folder / "keys.p12", "-storepass", PASSWORD, "-alias", "broker"]
        subject = ["-dname", "CN=127.0.0.1", "-ext", "san=ip:127.0.0.1"]
        _run("keytool", "-genkeypair", "-keyalg", "EC", *store, *subject)
        _run("keytool", "-exportcert", "-rfc", *store, "-file", self.certificate)
