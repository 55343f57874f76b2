"""Real servers on loopback: one of static files that can be made to fail, a proxy, and SeaweedFS for S3."""

import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import urllib.parse
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec

LOOPBACK, BUCKET = "127.0.0.1", "tanks"
KEY, SECRET = "tester", "not-a-secret"
WEED = shutil.which("weed") or shutil.which("weed", path=Path(__file__).parents[1] / ".programs/bin")


class Files(SimpleHTTPRequestHandler):
    """`server.meddle(path, body)` gives what is really sent, or a status. The length is always the true one."""

    def do_GET(self):
        server, path = self.server, urllib.parse.urlsplit(self.path).path
        start = int(re.sub(r"\D", "", self.headers.get("Range", "0"))) if server.has_ranges else 0
        server.requests.append((path, start))
        if server.token and self.headers.get("Authorization") != f"Bearer {server.token}":
            return self.send_error(401)
        if urllib.parse.urlsplit(self.path).query != server.query:
            return self.send_error(403)
        if not (file := Path(self.translate_path(path))).is_file():
            return self.send_error(404)
        body = file.read_bytes()[start:]
        if isinstance(sent := server.meddle(path, body), int):
            return self.send_error(sent)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{start + len(body)}")
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(sent)
        return None

    def log_message(self, *_):
        pass


class Proxy(BaseHTTPRequestHandler):
    """Whatever host is asked for, it asks the port `server.behind` on loopback."""

    def do_GET(self):
        connection = http.client.HTTPConnection(LOOPBACK, self.server.behind)
        connection.request("GET", urllib.parse.urlsplit(self.path).path)
        answer = connection.getresponse()
        self.server.requests.append(self.path)
        self.send_response(answer.status)
        self.end_headers()
        self.wfile.write(answer.read())
        connection.close()

    log_message = Files.log_message


@contextmanager
def serving(handler, tls=None, **settings):
    with ThreadingHTTPServer((LOOPBACK, 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        vars(server).update(settings, requests=[], url=f"http{'s' * bool(tls)}://{LOOPBACK}:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def serving_files(folder, **settings):
    usual = {"token": None, "query": "", "has_ranges": True, "meddle": lambda path, body: body}
    return serving(partial(Files, directory=str(folder)), **usual | settings)


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def seaweedfs(folder):
    """Gives the environment in which s3://tanks is there."""
    from tests.support import wait_until

    assert WEED, "SeaweedFS is missing. Run tools/setup-programs, or put weed on the PATH."
    identity = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = ports | {
        "ip": LOOPBACK, "ip.bind": LOOPBACK, "dir": folder, "s3": "true", "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0, "master.telemetry": "false", "master.volumeSizeLimitMB": 1024, "volume.max": 100,
        "filer.localSocket": "filer.sock", "s3.localSocket": "s3.sock", "master.electionTimeout": "1s",
    }  # fmt: skip
    endpoint = f"http://{LOOPBACK}:{ports['s3.port']}"

    def is_ready():
        assert process.poll() is None, (folder / "log").read_text()[-2000:]
        with suppress(Exception), socket.create_connection((LOOPBACK, ports["s3.port"])):
            s3 = fsspec.filesystem("s3", key=KEY, secret=SECRET, endpoint_url=endpoint, skip_instance_cache=True)
            s3.makedirs(BUCKET, exist_ok=True)
            s3.pipe_file(f"{BUCKET}/ready", os.urandom(4096))
            return True
        return False

    with (folder / "log").open("w") as log:
        command = [WEED, "server", *(f"-{name}={value}" for name, value in flags.items())]
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
    try:
        wait_until(is_ready)
        yield {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    finally:
        process.kill()
        process.wait()
