import shutil
import socket
import socketserver
import threading
from contextlib import suppress
from uuid import uuid4

import fsspec
import pytest

from benchmarks import servers
from reshuffle import buckets


class Relay(socketserver.ThreadingTCPServer):
    """Stands between the client and the server. It counts what is downloaded, and can go away."""

    daemon_threads, block_on_close, request_queue_size = True, False, 64

    def __init__(self, port):
        super().__init__((servers.HOST, 0), None)
        self.target, self.port, self.sizes, self.away = port, self.server_address[1], [], False

    @property
    def downloaded(self):
        return sum(self.sizes)

    def finish_request(self, client, _):
        def copy(source, sink, sizes):
            with suppress(OSError):
                while (data := source.recv(1 << 20)) and not self.away:
                    sizes.append(len(data))
                    sink.sendall(data)
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

        with socket.create_connection((servers.HOST, self.target)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=copy, args=(client, server, []), daemon=True).start()
            copy(server, client, self.sizes)


class Bucket:
    """A test's own folder on the S3 server. `files` reaches it directly, and the product through `relay`."""

    def __init__(self, port, relay, monkeypatch):
        self.files, self.relay, self._monkeypatch = servers.s3_client(port), relay, monkeypatch
        self.url = f"s3://{servers.BUCKET}/{uuid4().hex}"
        self.sign_in("owner")

    def sign_in(self, who, **changes):
        self.environment = servers.s3_environment(self.relay.port, who) | changes
        for name, value in self.environment.items():
            self._monkeypatch.setenv(name, value)
        fsspec.get_filesystem_class("s3").clear_instance_cache()

    def upload(self, path):
        self.files.put(str(path), f"{self.url}/{path}", recursive=True)
        return f"{self.url}/{path}"

    def named(self, suffix):
        return [name for name in self.files.find(self.url) if name.endswith(suffix)]


@pytest.fixture(scope="session")
def _s3_port(tmp_path_factory):
    pytest.importorskip("s3fs")
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's weed is not on the path, so buckets are not tested")
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def bucket(_s3_port, monkeypatch, tmp_path):
    monkeypatch.setenv("RESHUFFLE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(buckets, "_answering", {})
    with Relay(_s3_port) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        yield Bucket(_s3_port, relay, monkeypatch)
        relay.shutdown()
