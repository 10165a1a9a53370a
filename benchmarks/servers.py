"""Real servers on loopback, for the benchmarks and the tests: SeaweedFS for S3, and a Dask cluster."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
BUCKET = "data"
KEYS = {"owner": ("OWNERKEYID", "owner-secret-1f3a"), "reader": ("READERKEYID", "reader-secret-9c2e")}
_ACTIONS = {"owner": ["Admin", "Read", "List", "Write"], "reader": [f"Read:{BUCKET}", f"List:{BUCKET}"]}


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def s3_environment(port: int, who: str = "owner") -> dict[str, str]:
    """With an endpoint and keys, a client tries no other address."""
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": KEYS[who][0],
        "AWS_SECRET_ACCESS_KEY": KEYS[who][1],
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": HOST,
    }


def s3_client(port: int) -> Any:
    from s3fs import S3FileSystem

    (key, secret), endpoint = KEYS["owner"], f"http://{HOST}:{port}"
    return S3FileSystem(key=key, secret=secret, endpoint_url=endpoint, use_listings_cache=False)


@contextmanager
def running(command: Sequence[object], log: Path, environment: Mapping[str, str] = {}) -> Iterator[Any]:
    with log.open("ab") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, cwd=log.parent, env={**os.environ, **environment}
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def _wait_for(port: int, log: Path) -> None:
    for _ in range(600):
        with suppress(OSError), socket.create_connection((HOST, port)):
            return
        time.sleep(0.1)
    raise TimeoutError(f"nothing listens on port {port}:\n{log.read_text()[-2000:]}")


@contextmanager
def s3_server(folder: Path) -> Iterator[int]:
    """Yield the port of a server that has an empty `BUCKET`. It needs SeaweedFS's `weed` on the path."""
    identities = [
        {"name": who, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": _ACTIONS[who]}
        for who, (key, secret) in KEYS.items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(names))
    command = [
        *("weed", "server", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"),
        *("-master.electionTimeout=200ms", "-master.heartbeatInterval=50ms", "-volume.max=64"),
        *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"),
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]
    with running(command, folder / "weed.log"):
        _wait_for(ports[0], folder / "weed.log")
        s3_client(ports[0]).mkdir(BUCKET)
        yield ports[0]


@contextmanager
def dask_scheduler(folder: Path) -> Iterator[str]:
    """Yield its address."""
    [port], log = free_ports(1), folder / "scheduler.log"
    options = ["--host", HOST, "--port", port, "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
    with running([sys.executable, "-m", "dask", "scheduler", *options], log):
        _wait_for(port, log)
        yield f"tcp://{HOST}:{port}"


def dask_worker(address: str, folder: Path, environment: Mapping[str, str] = {}) -> Any:
    """Return a context in which one single-threaded worker runs. Nothing restarts it if it is killed."""
    options = ["--host", HOST, "--nthreads", 1, "--no-nanny", "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
    return running([sys.executable, "-m", "dask", "worker", address, *options], folder / "worker.log", environment)
