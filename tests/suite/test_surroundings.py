"""What a night leans on: pip, Dask, GitHub Actions and the scripts."""

import os
import shutil
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import yaml

import sharkbench
from sharkbench.errors import RequestError, Unavailable
from sharkbench.request.settings import Settings
from sharkbench.suite.execution import cluster
from sharkbench.tasks.footprint import Footprint
from sharkbench.toolchains import wheels
from sharkbench.toolchains.lookup import pinned
from tests.nights import made_up, script

ROOT = Path(__file__).parents[2]
JOBS = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_text())["jobs"]
STEPS = {step.get("name") or step["uses"].partition("@")[0]: step for step in JOBS["run"]["steps"]}


def test_latest_pre_is_refused_without_the_page_of_pre_releases(tmp_path, monkeypatch):
    def page(name, version):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f'<!doctype html><a href="iree_base_compiler-{version}-py3-none-any.whl">it</a>')

    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for name in [name for name in os.environ if name.startswith("PIP_")]:
            monkeypatch.delenv(name)
        for name, value in {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": url, "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(wheels, "PRE_RELEASE_PAGE", f"{url}/pre.html")
        page("iree-base-compiler/index.html", "3.14.0")
        with pytest.raises(RequestError, match="pre-releases"):
            pinned("latest-pre", False)
        page("pre.html", "3.15.0rc1")
        assert pinned("latest-pre", False) == "3.15.0rc1"
        server.shutdown()


def test_what_dask_sets_for_itself_does_not_reach_our_workers(monkeypatch):
    from distributed.nanny import _get_env_variables

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "3")
    nannys = _get_env_variables("distributed.nanny.pre-spawn-environ")
    for name, value in nannys.items():
        monkeypatch.setenv(name, value)
    assert {"OMP_NUM_THREADS", "MKL_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"} <= nannys.keys()

    def seen(worker, names):
        return {name: value for name in names if (value := worker.run.ask((), os.getenv, name))}

    try:
        assert cluster._call_worker("night", 1, Settings(), seen, nannys) == {"OPENBLAS_NUM_THREADS": "3"}
    finally:
        cluster._close_idle()
    assert nannys.items() <= os.environ.items()


@pytest.mark.parametrize(
    ("restored", "first_run", "backup", "status"),
    [("history-1-1", "", "", 0), ("", "", "", 1), ("", "false", "", 1), ("", "true", "", 0), ("", "false", "7", 0)],
)
def test_the_workflow_saves_no_history_that_it_could_not_restore(tmp_path, restored, first_run, backup, status):
    (file := tmp_path / "backup/history-1/history.zip").parent.mkdir(parents=True)
    file.touch()
    script(tmp_path / "sharkbench", 'echo "$@"')
    given = {"RESTORED": restored, "FIRST_RUN": first_run, "BACKUP": backup, "RUNNER_TEMP": str(tmp_path)}
    step, given["PATH"] = STEPS["Require a history"], f"{tmp_path}:{os.environ['PATH']}"
    done = subprocess.run(["bash", "-ec", step["run"]], env=given, capture_output=True, text=True)
    assert (done.returncode, f"history import {file} --with-artifacts" in done.stdout) == (status, bool(backup))
    assert f"steps.{STEPS['Restore the history']['id']}.outputs.cache-matched-key" in step["env"]["RESTORED"]
    assert f"steps.{step['id']}.outcome == 'success'" in STEPS["Save the history"]["if"]


def test_the_workflow_backs_up_its_baselines_and_names_its_site_by_the_attempt():
    assert "export history.zip --with-artifacts" in STEPS["Report"]["run"]
    name = STEPS["actions/upload-pages-artifact"]["with"]["name"]
    assert "github.run_attempt" in name and JOBS["run"]["outputs"]["site"] == name
    assert JOBS["publish"]["steps"][0]["with"]["artifact_name"] == "${{ needs.run.outputs.site }}"


def test_a_mac_is_refused_before_anything_is_installed(tmp_path):
    shutil.copytree(ROOT / "tools", tmp_path / "tools")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    script(tmp_path / "uname", "echo Darwin")
    script(tmp_path / "python3", f"touch {tmp_path / 'called'}")
    own = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run([tmp_path / "tools/run", "doctor"], env=own, capture_output=True, text=True)
    assert (done.returncode, "need Linux" in done.stderr, (tmp_path / "called").exists()) == (2, True, False)


def raising(error):
    def refuse(*arguments, **options):
        raise error

    return refuse


@pytest.mark.parametrize(
    ("refuse", "weights", "is_skipped"),
    [
        (raising(Unavailable("It is gated.")), "pretrained", True),
        (lambda *_, **__: Footprint(10**11, 1, 1, 0).require_fit(made_up("m").planned.case, 1e9), "random", True),
        (raising(Unavailable("It is gated.")), "random", False),
        (raising(RequestError("This setting is not supported.")), "pretrained", False),
    ],
)
def test_a_language_model_is_skipped_only_for_a_download_or_for_memory(monkeypatch, refuse, weights, is_skipped):
    from tank import test_llm

    monkeypatch.setattr(sharkbench, "compile_and_bench", refuse)
    with pytest.raises((pytest.skip.Exception, RequestError)) as raised:
        test_llm.test_llm("m", weights)
    assert (raised.type is pytest.skip.Exception) == is_skipped
