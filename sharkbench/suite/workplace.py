"""One place that does a night's work, here or on a cluster's worker: it builds and checks, or it races."""

import logging
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError

from sharkbench.core.case import Case
from sharkbench.core.manifest import MODULE_FILE, Manifest
from sharkbench.core.program import MLIR_FILE
from sharkbench.errors import MachineError, RequestError, StageError, Unavailable, full_disk
from sharkbench.errors.symptom import is_full_disk
from sharkbench.files import hash_value
from sharkbench.machine import cpu
from sharkbench.machine.environment import environment
from sharkbench.measure.change import Rule
from sharkbench.pipeline.failures import leave_reproducer
from sharkbench.pipeline.jobs import qualify_all
from sharkbench.pipeline.placement import place
from sharkbench.pipeline.qualify import Candidate, new_result
from sharkbench.pipeline.run import Run, open_run
from sharkbench.request.settings import Settings
from sharkbench.store.keys import code_hash
from sharkbench.store.records import PROGRAM, Files
from sharkbench.store.remotes import open_remote
from sharkbench.store.shelf import Shelf
from sharkbench.store.tank import Tank
from sharkbench.suite.courier import Courier
from sharkbench.suite.night import CHECK_VERSION, Failure, Outcome, Planned, Race, RuntimeFiles, Signals
from sharkbench.suite.racing import NEW, OLD, race_artifacts
from sharkbench.suite.slowdown import slowdown_reproducer
from sharkbench.tank.building import WARM, record_of
from sharkbench.text import encodable
from sharkbench.toolchains.compiler import ToolchainChanged, installed_toolchain
from sharkbench.toolchains.folders import keep_installed_runtime, made_runnable
from sharkbench.toolchains.runtime import KeptRuntime

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Survey:
    """What a place is. `devices` are the targets that it runs, and `refusals` those that it cannot even build for."""

    host: str
    machine: str
    cpu: str
    code: str
    toolchain: dict[str, str]
    runtime: RuntimeFiles
    devices: list[str]
    refusals: dict[str, str]
    environment: dict[str, Any]


@dataclass(frozen=True)
class Attempt:
    """Builds and checks a Case. It goes to a `cpu` of this kind, if there is one."""

    planned: Planned
    toolchain: dict[str, str]
    cpu: str = ""
    is_only_request: bool = False


@dataclass(frozen=True)
class Contest:
    planned: Planned
    cpu: str
    new: tuple[Files, RuntimeFiles]
    old: tuple[Files, RuntimeFiles]
    baseline: str
    rule: Rule


Task = Attempt | Contest


def cpu_kind() -> str:
    return hash_value([cpu.cpu_name(), cpu.host_features()])[:6]


def machine_name() -> str:
    return f"{socket.gethostname()}-{cpu_kind()}"


@contextmanager
def open_workplace(settings: Settings, among: int = 1) -> Iterator["Workplace"]:
    with open_run(settings, among) as run:
        yield Workplace(run)


class Workplace:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._courier = Courier(run.cache, run.settings.tank, run.settings.offline)

    def survey(self, samples: list[Case]) -> Survey:
        """`samples` has a Case of each target."""
        toolchain = self.run.toolchain or installed_toolchain()
        runtime = toolchain.runtime or keep_installed_runtime(self.run.cache)
        devices, refusals = [], {}
        for case in samples:
            try:
                devices += [case.target] * (not place(self.run, case, compiles=True).absence)
            except StageError:
                devices.append(case.target)  # Its Cases will meet the same failure, and report it.
            except RequestError as error:
                refusals[case.target] = str(error)
        files = RuntimeFiles(version=runtime.version, sha256=runtime.sha256, files=self._courier.pack(runtime.folder))
        facts = (_host(), machine_name(), cpu_kind(), code_hash(), toolchain.describe())
        return Survey(*facts, files, devices, refusals, environment())

    def perform(self, task: Task) -> Outcome | Race:
        return self.attempt(task) if isinstance(task, Attempt) else self.race(task)

    def attempt(self, task: Attempt) -> Outcome:
        run, planned = self.run, task.planned
        if (run.toolchain or installed_toolchain()).describe() != task.toolchain:
            raise ToolchainChanged("The compiler changed during the run. Run again once the build has finished.")
        run.touched.clear()
        try:
            (candidates,) = qualify_all(run, [planned.case], None, "compile")
            candidate = candidates["iree"]
        except StageError as error:
            candidate = Candidate(
                new_result(run, planned.case, "iree", "failed", error.stage, error.message), log=error.log
            )
        except RequestError as error:
            if task.is_only_request or isinstance(error, MachineError):
                raise
            status: Any = "skipped" if isinstance(error, Unavailable) else "failed"
            candidate = Candidate(new_result(run, planned.case, "iree", status, "load", str(error)))
        if is_full_disk(candidate.result.error or ""):  # A download, which no worker makes.
            raise full_disk()
        leave_reproducer(run, candidate)
        if any(entry.kind == PROGRAM and not entry.cached for entry in run.touched):
            self._share_program(candidate, planned)
            with suppress(StageError):  # A night that captures one model captures more.
                run.pool.worker(WARM, "load").close()
        return self._outcome(planned, candidate, task.toolchain)

    def race(self, task: Contest) -> Race:
        sides = {
            side: (self._courier.unpack(artifact), self._runtime(runtime))
            for side, (artifact, runtime) in ((NEW, task.new), (OLD, task.old))
        }
        try:
            race = race_artifacts(self.run, sides, task.baseline, task.rule)
            if race.verdict == "slower" and race.speedup and race.latency_ms:
                with suppress(StageError):
                    figures = 1 / race.speedup.ratio, race.latency_ms.median
                    folder = slowdown_reproducer(self.run, sides[NEW], sides[OLD], *figures)
                    return race.model_copy(update={"reproducer": self._courier.pack(folder)})
            return race
        finally:
            for folder, _ in sides.values():
                shutil.rmtree(folder, ignore_errors=True)

    def _runtime(self, kept: RuntimeFiles) -> KeptRuntime:
        return made_runnable(KeptRuntime(self._courier.unpack(kept.files), kept.version, kept.sha256))

    def _share_program(self, candidate: Candidate, planned: Planned) -> None:
        """So that no other worker of a cluster captures it again."""
        settings = self.run.settings
        if settings.tank and (record := record_of(self.run, replace(candidate, folder=None), planned.names)):
            try:
                sealed = Shelf(self.run.cache).add_built(record, [])
                Tank(self.run.cache).push([sealed], open_remote(settings.tank, settings.offline))
            except (RequestError, PydanticSerializationError) as error:  # A record's names must be UTF-8.
                log.warning("the Program of %s stays on its worker. %s", planned.label, error)

    def _outcome(self, planned: Planned, candidate: Candidate, toolchain: dict[str, str]) -> Outcome:
        result, failed = candidate.result, candidate if candidate.result.is_failure else candidate.preferred
        details = {**result.details, "task": result.case.task, "shape": result.case.shape_label}
        counted = {name: value for name, value in details.pop("compiler", {}).items() if name in Signals.model_fields}
        # On a cluster it would travel through the tank, with the user's inputs in it.
        stays_here = self.run.settings.tank and planned.case.private_values
        outcome = Outcome(
            planned=planned,
            result=replace(result, case=planned.case, details=details, toolchain=result.toolchain or toolchain),
            failure=_failure(failed) if failed else None,
            signals=Signals(**counted, error=result.check.relative_error if result.check else None),
            cpu=cpu_kind(),
            check_version=CHECK_VERSION,
            reproducer=self._courier.pack(Path(result.reproducer)) if result.reproducer and not stays_here else None,
        )
        if not candidate.folder:
            return outcome
        manifest = Manifest.open(candidate.folder)
        hardware = cpu_kind() if planned.case.target == "cpu" else manifest.architecture
        built = {
            "basis": hash_value([manifest.signature.to_json()["entry_points"], manifest.recipe, hardware])[:12],
            "program": manifest.files[MLIR_FILE]["sha256"],
            "module": manifest.files[MODULE_FILE]["sha256"],
            "artifact": self._courier.pack(candidate.folder) if result.status == "ok" else None,
        }
        return outcome.model_copy(update=built)


def _failure(candidate: Candidate) -> Failure:
    result, error = candidate.result, encodable(str(candidate.result.error))
    return Failure(stage=str(result.stage), error=error, is_wrong=result.status == "wrong", log=candidate.log)


def _host() -> str:
    """The same for containers that share a machine, and so its cores."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return socket.gethostname()
