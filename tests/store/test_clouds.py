"""The real clients of the Hub and of Google Cloud Storage, against mocks of those services on loopback."""

import base64
import hashlib
import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from importlib.util import find_spec
from urllib.parse import unquote, urlsplit

import pytest

from tests.records import noise, shelve
from tests.servers import serving
from tests.support import run_cli

HUB_TANK, LARGE = "hf://datasets/me/builds/tank", 100_000
TOO_MANY = "You have exceeded the rate limit for repository commits (128 per hour). You can retry in about 1 hour."
needs_gcsfs = pytest.mark.skipif(not find_spec("gcsfs"), reason="needs the extra gcs")


class Service(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, content, *headers = self.answer(unquote(urlsplit(self.path).path), body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (("Content-Length", len(content)), *headers):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


class Hub(Service):
    """One private dataset. `requests` has the paths of each commit, and `faults` the next statuses of an action."""

    def answer(self, path, body):
        server, files = self.server, self.server.files
        if path.startswith("/storage/"):
            action, rest = "storage", path.rpartition("/")[2]
        elif self.headers.get("Authorization") != "Bearer sesame":
            return 401, {"error": "Invalid username or password."}
        else:
            action, _, rest = path.partition("me/builds")[2].strip("/").partition("/")
            rest = rest.removeprefix("main").strip("/")
        if server.faults.get(action):
            return server.faults[action].pop(0), {"error": TOO_MANY}
        match action:
            case "":
                return 200, {"id": "me/builds", "sha": "0" * 40}
            case "tree":
                names = [name for name in files if name.rpartition("/")[0] == rest]
                return (
                    (200, list(map(self.described, names))) if names else (404, {}, ("X-Error-Code", "EntryNotFound"))
                )
            case "paths-info":
                return 200, [self.described(name) for name in files if name in unquote(body.decode())]
            case "resolve":
                start, end = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
                return 206, files[rest][start : end + 1]
            case "preupload":
                modes = {
                    each["path"]: "lfs" if each["size"] >= LARGE else "regular" for each in json.loads(body)["files"]
                }
                return 200, {"files": [{"path": k, "uploadMode": v, "shouldIgnore": False} for k, v in modes.items()]}
            case ".git":
                (large,) = json.loads(body)["objects"]
                upload = {"href": f"{server.url}/storage/{large['oid']}?signature=hunter2"}
                return 200, {"objects": [large | {"actions": {"upload": upload}}]}
            case "storage":
                server.large[rest] = body
            case "commit":
                added = [json.loads(line)["value"] for line in body.splitlines()[1:]]
                server.requests.append([each["path"] for each in added])
                for each in added:
                    files[each["path"]] = server.large.get(each.get("oid")) or base64.b64decode(each["content"])
        return 200, {"commitUrl": f"{server.url}/datasets/me/builds/commit/{'0' * 40}", "commitOid": "0" * 40}

    def described(self, name):
        content = self.server.files[name]
        return {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}


@pytest.fixture
def hub(tmp_path):
    with serving(Hub, files={}, large={}, faults={}) as server:
        server.environment = os.environ | {
            "SHARKBENCH_CACHE": str(tmp_path / "cache"), "HF_HOME": str(tmp_path / "hub"), "HF_ENDPOINT": server.url,
            "HF_TOKEN": "sesame", "HF_HUB_DISABLE_XET": "1", "HF_HUB_OFFLINE": "0",
        }  # fmt: skip
        yield server


def test_a_push_to_the_hub_makes_a_few_commits_of_many_files(tmp_path, hub):
    shelve(tmp_path / "cache", "net", {"large": noise(0, LARGE), **{str(n): noise(n, 9) for n in range(1, 20)}})
    hub.faults = {"commit": [412], "storage": [503]}
    done = run_cli("tank", "push", HUB_TANK, env=hub.environment)
    assert (done.returncode, "Pushed 21 blobs" in done.stdout) == (0, True), done.stderr
    assert (list(map(len, hub.requests)), hub.requests[-1]) == ([21, 1, 1], ["tank/index.json"])
    assert ("/storage/" in done.stderr, "hunter2" in done.stderr) == (True, False)
    assert "Checked 20 blobs" in run_cli("tank", "verify", "--from", HUB_TANK, env=hub.environment, check=True).stdout


def test_the_hubs_rate_limit_is_passed_on(tmp_path, hub):
    shelve(tmp_path / "cache", "net", {"weights": noise(1)})
    hub.faults = {"commit": [429]}
    done = run_cli("tank", "push", HUB_TANK, env=hub.environment)
    assert (done.returncode, TOO_MANY in done.stderr, hub.requests) == (2, True, []), done.stderr


def test_a_private_tank_on_the_hub_advises_logging_in(tmp_path, hub):
    shelve(tmp_path / "cache", "net", {"weights": noise(1)})
    del hub.environment["HF_TOKEN"]
    for arguments in (("push", HUB_TANK), ("list", "--from", HUB_TANK)):
        done = run_cli("tank", *arguments, env=hub.environment)
        assert (done.returncode, "hf auth login" in done.stderr) == (2, True), done.stderr


class Gcs(Service):
    """Takes uploads, and lets nothing be read."""

    def answer(self, path, body):
        if not path.startswith("/upload/"):
            return 403, {
                "error": {"code": 403, "message": "Anonymous caller does not have storage.objects.get access."}
            }
        self.server.requests.append(len(body))
        return 200, {}, ("Location", f"{self.server.url}/upload/1")


@pytest.fixture
def gcs():
    with serving(Gcs) as server:
        # The last two keep the client from asking anything of Google's own hosts.
        server.environment = os.environ | {
            "STORAGE_EMULATOR_HOST": server.url, "NO_GCE_CHECK": "true", "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        }  # fmt: skip
        yield server


@needs_gcsfs
def test_a_403_from_gcs_advises_logging_in(gcs):
    done = run_cli("tank", "list", "--from", "gs://bucket/tank", env=gcs.environment)
    assert (done.returncode, "gcloud auth" in done.stderr, "proxy" in done.stderr) == (2, True, False), done.stderr


@needs_gcsfs
def test_an_upload_to_gcs_shows_progress(tmp_path, gcs):
    (tmp_path / "blob").write_bytes(bytes(17 << 20))
    code = """if True:
        import pathlib, sharkbench.store.remotes as remotes
        remotes.open_remote("gs://bucket/tank").write({"blob": pathlib.Path("blob")}, print)"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=gcs.environment, capture_output=True)
    assert list(map(int, done.stdout.split())) == gcs.requests[1:] == [8 << 20, 8 << 20, 1 << 20], done.stderr
