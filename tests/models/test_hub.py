"""The Hub's real client, against a small server on this machine."""

import hashlib
import json
import os
import re
import shutil
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest

from sharkbench import RequestError
from sharkbench.core.case import Case
from sharkbench.files import files_under
from sharkbench.sources import open_source
from tests import tiny
from tests.onnx_files.graphs import Given, normal, one_node, saved
from tests.quantised import decoder, save_gguf
from tests.support import run_cli

QUICKLY = ("--batch-size", 1, "--recipe", "stock")
COMMITS = {"main": "a" * 40, "v2": "b" * 40}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        info = re.fullmatch(r"/api/models/(\w+/\w+)(?:/revision/(\w+))?", self.path.partition("?")[0])
        match = info or re.fullmatch(r"/(\w+/\w+)/resolve/(\w+)/(.+)", self.path)
        name, revision = (match[1], match[2] or "main") if match else (None, None)
        commit = revision if revision in COMMITS.values() else COMMITS.get(revision)
        if name != "team/tiny":
            self.answer(401, b"", {"X-Error-Code": "GatedRepo" if name == "team/gated" else "RepoNotFound"})
        elif commit is None:
            self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        elif info:
            files = [{"rfilename": name} for name in files_under(self.server.folder)]
            self.answer(200, json.dumps({"id": name, "sha": commit, "siblings": files}).encode(), {})
        else:
            content = (self.server.folder / match[3]).read_bytes()
            self.answer(200, content, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()})

    do_HEAD = do_GET

    def answer(self, status, content, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.requests = tiny.save_bert(tmp_path / "served"), []
    (server.folder / "pytorch_model.bin").write_text("a second copy of the weights")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hf")}
    server.run = lambda *arguments: run_cli("compile", *QUICKLY, *arguments, "-o", tmp_path / "out", env=environment)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.slow
def test_download_revisions_and_working_offline(hub, tmp_path):
    too_long = hub.run("team/tiny", "--seq-len", 41)
    assert (too_long.returncode, "limit of 40" in too_long.stderr) == (2, True)
    assert not any("safetensors" in path for path in hub.requests)

    assert hub.run("team/tiny").returncode == 0
    assert json.loads((tmp_path / "out/manifest.json").read_text())["commits"] == {"team/tiny": COMMITS["main"]}
    assert not any(path.endswith(".bin") for path in hub.requests)
    assert "golden: cached" in hub.run("team/tiny", "--revision", COMMITS["main"]).stderr

    hub.requests.clear()
    offline = hub.run("team/tiny", "--offline")
    assert (offline.returncode, hub.requests, "(cached)" in offline.stdout) == (0, [], True)
    assert "without --offline" in hub.run("team/tiny", "--offline", "--revision", "v2").stderr

    other = hub.run("team/tiny", "--revision", "v2")
    assert (other.returncode, "golden: cached" in other.stderr) == (0, False)

    hub.shutdown()
    hub.server_close()
    assert "downloaded before" in hub.run("team/tiny").stderr
    unreachable = hub.run("team/other")
    assert (unreachable.returncode, "Check the network" in unreachable.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["team/absent"], "Check the spelling"),
        (["team/gated"], "is gated"),
        (["team/tiny", "--revision", "v9"], "no revision 'v9'"),
        (["not a name"], "neither a folder nor a Hub id"),
    ],
)
def test_refusals(hub, arguments, message):
    done = hub.run(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_an_onnx_file_deep_in_a_repository_with_its_external_data(hub, tmp_path):
    graph = one_node("MatMul", Given(normal(1, 40)), normal(40, 9))
    path, options = saved(tmp_path, *graph, save_as_external_data=True, location="weights.bin")
    hub.folder = tmp_path / "voices"
    shutil.copytree(path.parent, hub.folder / "en" / "low")
    inputs = ("--inputs", options["inputs"])
    assert hub.run("team/tiny/en/low/model.onnx", *inputs).returncode == 0
    assert "Beside it are model.onnx." in hub.run("team/tiny/en/low/other.onnx", *inputs).stderr

    hub.requests.clear()
    assert (hub.run("team/tiny/en/low/model.onnx", *inputs, "--offline").returncode, hub.requests) == (0, [])


def test_a_repository_of_gguf_files_and_only_the_named_one_is_fetched(hub, tmp_path, monkeypatch):
    """In this process, where the client has already read its environment."""
    endpoint = f"http://127.0.0.1:{hub.server_port}"
    monkeypatch.setattr(huggingface_hub, "model_info", huggingface_hub.HfApi(endpoint, token=False).model_info)
    download = partial(huggingface_hub.hf_hub_download, endpoint=endpoint, token=False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hf"))

    def identity(model, offline=False):
        return open_source(Case(model), None, offline, tmp_path).identity()

    hub.folder = save_gguf(decoder(), tmp_path / "quantised/m-Q4_0.gguf").parent
    (hub.folder / ".gitattributes").write_text("*.gguf filter=lfs")
    only = identity("team/tiny")
    assert (only["commits"], identity("team/tiny", offline=True)) == ([COMMITS["main"]], only)

    save_gguf(decoder(), hub.folder / "m-Q8_0.gguf", types=("Q8_0",))
    with pytest.raises(RequestError, match=r"m-Q4_0.gguf, m-Q8_0.gguf. Name one, as in team/tiny/m-Q4_0.gguf"):
        identity("team/tiny")
    assert identity("team/tiny/m-Q4_0.gguf") == only
    assert not any("Q8_0" in path for path in hub.requests)
