"""Network namespaces joined by a link that delays every packet. Needs Linux and root.

Run as a program, this makes the namespaces, each with one TUN device, and forwards packets
between them in user space, so it works on kernels without netem. They have no names and no
route to anything else, and vanish with the program.
"""

import ctypes
import fcntl
import os
import select
import struct
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.harness import SkippedError

CLONE_NEWNET, TUNSETIFF, IFF_TUN_NO_PI = 0x40000000, 0x400454CA, 0x1001


def address(node: int) -> str:
    return f"10.99.0.{node + 1}"


@contextmanager
def delayed_network(nodes: int, seconds: float) -> Iterator[list[list[str]]]:
    """For each node, the prefix that runs a command there."""
    command = [sys.executable, "-m", "benchmarks.delay", str(nodes), str(seconds)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as switch:
        if not (paths := switch.stdout.readline().decode().split()):
            raise SkippedError("needs the right to make network namespaces, `ip` and TUN")
        yield [["nsenter", f"--net={path}"] for path in paths]


def _make_node(node: int) -> tuple[int, str]:
    if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
        sys.exit(1)
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"slow", IFF_TUN_NO_PI))
    steps = f"link set lo up\naddr add {address(node)}/24 dev slow\nlink set slow mtu 65000 up\n"
    subprocess.run(["ip", "-batch", "-"], input=steps.encode(), check=True)
    namespace = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    return device, f"/proc/{os.getpid()}/fd/{namespace}"


def _forward(devices: tuple[int, ...], seconds: float) -> None:
    """Until standard input closes."""
    queue = deque()
    while True:
        wait = max(queue[0][0] - time.monotonic(), 0) if queue else None
        for ready in select.select([0, *devices], [], [], wait)[0]:
            if ready == 0:
                return
            packet = os.read(ready, 65536)
            if packet[0] >> 4 == 4 and 1 <= packet[19] <= len(devices):
                queue.append((time.monotonic() + seconds, devices[packet[19] - 1], packet))
        while queue and queue[0][0] <= time.monotonic():
            os.write(*queue.popleft()[1:])


if __name__ == "__main__":
    tunnels, namespaces = zip(*map(_make_node, range(int(sys.argv[1]))), strict=True)
    print(*namespaces, flush=True)
    _forward(tunnels, float(sys.argv[2]))
