"""The tank's commands. Each cache stands for a machine."""

import json
import os
import shutil
from pathlib import Path

import pytest

from sharkbench.errors import RequestError
from sharkbench.tank.building import build_all
from sharkbench.tank.requests import gather_requests
from sharkbench.tank.transfers import pull, push
from tests.records import blob_in, forge
from tests.servers import serving_files
from tests.support import QUICK, results_in, run_cli, write_model
from tests.tiny import save_bert

SHAPE = ("--seq-len", 9)


class Machine:
    def __init__(self, folder, without=(), **environment):
        """Importing a package that it is `without` ends the process, and a worker too."""
        self.folder = folder
        for name in without:
            (folder / "traps" / name).mkdir(parents=True)
            (folder / "traps" / name / "__init__.py").write_text(f"open({str(folder / 'imported')!r}, 'w'); exit(9)")
        folder.mkdir(exist_ok=True)
        own = {"SHARKBENCH_CACHE": "cache"} | ({"HF_HOME": "hub", "PYTHONPATH": "traps"} if without else {})
        self.environment = {name: str(folder / path) for name, path in own.items()} | environment
        if without and (inherited := os.environ.get("PYTHONPATH")):
            self.environment["PYTHONPATH"] += os.pathsep + inherited

    def __call__(self, *arguments, code=0):
        done = run_cli(*arguments, cwd=self.folder, env=os.environ | self.environment)
        assert (done.returncode, (self.folder / "imported").exists()) == (code, False), done.stdout + done.stderr
        return done

    def json(self, *arguments):
        self(*arguments, "--json", "out.json")
        return json.loads((self.folder / "out.json").read_text())


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("builder"))
    (machine.folder / "my-bert").mkdir()
    save_bert(machine.folder / "my-bert")
    machine("tank", "build", "my-bert", *SHAPE, "--with-baselines")
    machine("tank", "push", "tank")
    return machine


@pytest.fixture
def tank(builder, tmp_path):
    return shutil.copytree(builder.folder / "tank", tmp_path / "tank")


@pytest.mark.slow
def test_from_s3_to_a_benchmark_without_pytorch(tmp_path, builder, s3_url):
    builder("tank", "push", s3_url)
    machine = Machine(tmp_path, without=["torch", "transformers"])
    (row,) = machine.json("tank", "list", "--from", s3_url)["records"]
    assert (row["local_size"], row["remote_size"] > 0) == (None, True)
    first, second = (machine.json("tank", "pull", "my-bert", "--from", s3_url, "-o", "out") for _ in range(2))
    assert (first["transferred"]["blobs"] > 0, second["transferred"]) == (True, {"blobs": 0, "bytes": 0})
    assert first["results"] == []
    assert machine.json("bench", "out", *QUICK)["results"][0]["status"] == "ok"
    assert 0 < machine.json("tank", "list")["records"][0]["local_size"] < row["remote_size"]


@pytest.mark.slow
def test_where_no_artifact_fits_the_program_is_compiled_without_pytorch(tmp_path, tank):
    index = json.loads((tank / "index.json").read_text())
    index["records"][0]["fit"]["architecture"] = "riscv64"
    (tank / "index.json").write_text(json.dumps(index))
    machine = Machine(tmp_path, without=["torch", "transformers"])
    (result,) = machine.json("tank", "pull", "my-bert", "--from", tank, "-o", "out")["results"]
    assert (result["status"], result["recipe"], (tmp_path / "out/manifest.json").exists()) == ("ok", "tuned", True)
    assert (
        "only with --precision fp32"
        in machine("tank", "pull", "my-bert", "--from", tank, "--precision", "int8", code=2).stderr
    )
    assert "Did you mean my-bert?" in machine("tank", "pull", "my-bort", "--from", tank, code=2).stderr


@pytest.mark.slow
def test_a_pull_takes_the_target_that_is_asked_for(tmp_path, builder):
    builder("tank", "build", "my-bert", *SHAPE, "--target", "cuda:sm_80")
    pushed = builder.json("tank", "push", tmp_path / "tank")["records"]
    assert len(pushed) == 2
    machine = Machine(tmp_path, without=["torch"])
    for options, backend in (((), "cpu"), (("--target", "cuda:sm_80"), "cuda")):
        assert machine.json("tank", "pull", "my-bert", "--from", "tank", "-o", backend, *options)["results"] == []
        assert json.loads((tmp_path / backend / "manifest.json").read_text())["backend"] == backend


@pytest.mark.slow
def test_three_engines_offline_from_a_carried_tank(tmp_path, tank):
    with serving_files(tank) as server:
        Machine(tmp_path / "online", without=["torch"])("tank", "pull", "my-bert", "--from", server.url, "--to", "usb")
        server.requests.clear()
        proxies = dict.fromkeys(("HF_ENDPOINT", "http_proxy", "https_proxy"), server.url)
        machine = Machine(tmp_path / "offline", SHARKBENCH_TANK=str(tmp_path / "online/usb"), **proxies)
        done = machine("compile-and-bench", "my-bert", *SHAPE, "--offline", *QUICK, "--json", "out.json")
        machine.environment["SHARKBENCH_TANK"] = server.url
        machine("tank", "list", "--offline")
        assert "never connects" in machine("tank", "pull", "my-bert", "--offline", code=2).stderr
        assert server.requests == []
    statuses = {engine: result["status"] for engine, result in results_in(machine.folder / "out.json").items()}
    assert (statuses, done.stdout.count(" ok ")) == ({"iree": "ok", "torch": "ok", "ort": "ok"}, 3)


@pytest.mark.slow
def test_commands_look_in_the_tank_before_they_build(tmp_path, builder, tank):
    with serving_files(tank) as server:
        machine = Machine(tmp_path, SHARKBENCH_TANK=server.url)
        log = machine("compile", builder.folder / "my-bert", *SHAPE, "-o", "out").stderr
    assert all(f"{kind}: from the tank" in log for kind in ("golden", "program", "artifact")), log
    assert "capture" not in log
    assert "going on without the tank" in machine("compile", write_model(tmp_path, "return x"), "-o", "other").stderr


def test_a_digest_pins_every_byte(tmp_path, tank):
    machine = Machine(tmp_path)
    pinned = "my-bert@sha256:" + machine.json("tank", "list", "--from", tank)["records"][0]["digest"]
    machine("tank", "pull", pinned, "--from", tank)
    machine("tank", "gc", "--max-size", "0")
    forge(tank, lambda record: record.update(time="2030-01-01T00:00:00+00:00"))
    assert "has 0 records" in machine("tank", "pull", pinned, "--from", tank, code=2).stderr
    index = json.loads((tank / "index.json").read_text())
    forged, index["records"][0]["digest"] = index["records"][0]["digest"], pinned[-64:]
    (tank / "index.json").write_text(json.dumps(index))
    shutil.copyfile(blob_in(tank, forged), blob_in(tank, pinned[-64:]))
    assert "does not match its hash" in machine("tank", "pull", pinned, "--from", tank, code=2).stderr


@pytest.mark.slow
def test_the_latest_weights_win_unless_older_ones_are_pinned(tmp_path, tank):
    def size_of(*arguments):
        machine(*arguments, "-o", "out")
        manifest = json.loads((tmp_path / "out/manifest.json").read_text())
        return manifest["signature"]["entry_points"]["forward"]["inputs"][0]["shape"]

    machine = Machine(tmp_path, SHARKBENCH_TANK=str(tank))
    (old,) = machine.json("tank", "list")["records"]
    model = write_model(tmp_path, "return self.layer(x)")
    machine("tank", "build", model, "--name", "my-bert", "--target", "cuda:sm_80")
    machine("tank", "push", tank)
    assert size_of("tank", "pull", "my-bert") == size_of("compile", "my-bert") == [2, 5]
    assert size_of("compile", f"my-bert@sha256:{old['digest']}") == [1, 9]
    assert "has 0 records" in machine("compile", "my-bert@sha256:000000000000", "-o", "out", code=2).stderr
    machine("compile", "my-bert", "--rebuild", "--offline", "-o", "out", code=2)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda: push("my-bert", [], None, {}), "the tank comes first"),
        (lambda: pull(None, ["my-bert"], None, {"batch_size": ["1,2"]}, Path("out")), "one shape"),
        (lambda: pull(None, ["my-bert"], None, {}, to=""), "--to writes a folder"),
        (lambda: pull(None, ["my-bert@0123456789abcdef"], None, {}), "NAME@sha256:DIGEST"),
        (lambda: pull("127.0.0.1:8000", ["my-bert"], None, {}), "Write http://"),
        (
            lambda: build_all(gather_requests(["a/model.py:make", "b/model.py:make"], None, {})),
            "would both be called model.py:make",
        ),
    ],
)
def test_a_slip_is_refused(tmp_path, monkeypatch, builder, tank, slip, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHARKBENCH_CACHE", str(builder.folder / "cache"))
    monkeypatch.setenv("SHARKBENCH_TANK", str(tank))
    for name in "ab":
        (tmp_path / name).mkdir()
        write_model(tmp_path / name, "return x")
    with pytest.raises(RequestError, match=message):
        slip()


def test_a_tilde_without_its_slash_is_refused(tmp_path):
    assert "Write ~/" in Machine(tmp_path)("tank", "push", "~tank", code=2).stderr
