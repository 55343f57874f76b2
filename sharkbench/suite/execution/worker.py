"""Executes a nightly run's tasks, here or on a cluster: it builds and checks a Case, or it races one."""

import logging
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError

from sharkbench.core.case import Case
from sharkbench.core.manifest import MODULE_FILE, Manifest
from sharkbench.core.program import MLIR_FILE
from sharkbench.errors import MachineError, RequestError, StageError, full_disk
from sharkbench.errors.symptom import is_full_disk
from sharkbench.files import hash_value
from sharkbench.machine import cpu
from sharkbench.machine.environment import environment
from sharkbench.pipeline.failures import leave_reproducer
from sharkbench.pipeline.jobs import qualify_all
from sharkbench.pipeline.placement import place
from sharkbench.pipeline.qualify import Candidate, failed, refused
from sharkbench.pipeline.run import Run, open_run
from sharkbench.request.settings import Settings
from sharkbench.store.keys import code_hash
from sharkbench.store.local_records import LocalRecords
from sharkbench.store.records import PROGRAM
from sharkbench.store.remotes import open_remote
from sharkbench.store.tank import Tank
from sharkbench.suite.execution.tasks import BuildTask, OwnTask, RaceTask, Task, WorkerInfo
from sharkbench.suite.night import CHECK_VERSION, Failure, Night, Outcome, Planned, RuntimeFiles, Signals
from sharkbench.suite.racing import Side, race_artifacts
from sharkbench.suite.slowdown import slowdown_reproducer
from sharkbench.suite.transfer import FileTransfer
from sharkbench.tank.building import record_of
from sharkbench.text import encodable
from sharkbench.toolchains.compiler import ToolchainChanged, installed_toolchain
from sharkbench.toolchains.folders import keep_installed_runtime, make_executable
from sharkbench.toolchains.runtime import KeptRuntime

log = logging.getLogger(__name__)


@contextmanager
def open_worker(settings: Settings, among: int = 1) -> Iterator["NightlyWorker"]:
    """One `among` several on a machine gets its share of the cores and the memory."""
    with open_run(settings, among) as run:
        yield NightlyWorker(run)


class NightlyWorker:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._transfer = FileTransfer(run.cache, run.settings.tank, run.settings.offline)

    def describe(self, samples: list[Case]) -> WorkerInfo:
        """Finds its toolchain and its devices. `samples` has a Case of each target."""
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
        files = RuntimeFiles(version=runtime.version, sha256=runtime.sha256, files=self._transfer.pack(runtime.folder))
        facts = (_host(), f"{socket.gethostname()}-{_cpu_kind()}", _cpu_kind(), code_hash(), toolchain.describe())
        return WorkerInfo(*facts, files, devices, refusals, environment())

    def execute(self, task: Task) -> Any:
        if isinstance(task, OwnTask):
            return task.execute(self.run)
        return self._build(task) if isinstance(task, BuildTask) else self._race(task)

    def _build(self, task: BuildTask) -> Outcome:
        run, planned = self.run, task.planned
        if (run.toolchain or installed_toolchain()).describe() != task.toolchain:
            raise ToolchainChanged("The compiler changed during the run. Run again once the build has finished.")
        run.touched.clear()
        try:
            (candidates,) = qualify_all(run, [planned.case], None, "compile")
            candidate = candidates["iree"]
        except StageError as error:
            candidate = failed(run, planned.case, "iree", error)
        except RequestError as error:
            if task.is_only_request or isinstance(error, MachineError):
                raise
            candidate = Candidate(refused(run, planned.case, error))
        if is_full_disk(candidate.result.error or ""):  # A download, which no worker makes.
            raise full_disk()
        leave_reproducer(run, candidate)
        if any(entry.kind == PROGRAM and not entry.cached for entry in run.touched):
            self._share_program(candidate, planned)
        return self._outcome(planned, candidate, task.toolchain)

    def _race(self, task: RaceTask) -> Outcome:
        new, old = self._unpack(task.night, task.outcome), self._unpack(task.baseline, task.before)
        try:
            race = race_artifacts(self.run, new, old, task.baseline.id, task.rule)
            files = task.outcome.reproducer
            if race.verdict == "slower" and not files:
                with suppress(StageError):
                    files = self._transfer.pack(slowdown_reproducer(self.run, new, old, race))
            return task.outcome.updated(race=race, reproducer=files)
        finally:
            for folder, _ in (new, old):
                shutil.rmtree(folder, ignore_errors=True)

    def _unpack(self, night: Night, outcome: Outcome) -> Side:
        assert outcome.artifact
        runtime = KeptRuntime(self._transfer.unpack(night.runtime.files), night.runtime.version, night.runtime.sha256)
        return self._transfer.unpack(outcome.artifact), make_executable(runtime)

    def _share_program(self, candidate: Candidate, planned: Planned) -> None:
        """Pushes a new Program to the tank, so that no other worker of a cluster captures it again."""
        settings = self.run.settings
        if settings.tank and (record := record_of(self.run, replace(candidate, folder=None), planned.names)):
            try:
                sealed = LocalRecords(self.run.cache).add_built(record, [])
                Tank(self.run.cache).push([sealed], open_remote(settings.tank, settings.offline))
            except (RequestError, PydanticSerializationError) as error:  # A record's names must be UTF-8.
                log.warning("the Program of %s stays on its worker. %s", planned.label, error)

    def _outcome(self, planned: Planned, candidate: Candidate, toolchain: dict[str, str]) -> Outcome:
        result, failed = candidate.result, candidate if candidate.result.is_failure else candidate.preferred
        details = {**result.details, "task": result.case.task, "shape": result.case.shape_label}
        counted = {name: value for name, value in details.pop("compiler", {}).items() if name in Signals.model_fields}
        # On a cluster it would travel through the tank, with the user's inputs in it.
        stays_here = self.run.settings.tank and (planned.case.private_values or details.get("has_private_inputs"))
        outcome = Outcome(
            planned=planned,
            result=replace(result, case=planned.case, details=details, toolchain=result.toolchain or toolchain),
            failure=_failure(failed) if failed else None,
            signals=Signals(**counted, error=result.check.relative_error if result.check else None),
            filled=result.case.redacted(),
            cpu=_cpu_kind(),
            check_version=CHECK_VERSION,
            reproducer=self._transfer.pack(Path(result.reproducer)) if result.reproducer and not stays_here else None,
        )
        if not candidate.folder:
            return outcome
        manifest = Manifest.open(candidate.folder)
        hardware = _cpu_kind() if planned.case.target == "cpu" else manifest.architecture
        return outcome.updated(
            basis=hash_value([manifest.signature.to_json()["entry_points"], manifest.recipe, hardware])[:12],
            program=manifest.files[MLIR_FILE]["sha256"],
            module=manifest.files[MODULE_FILE]["sha256"],
            artifact=self._transfer.pack(candidate.folder) if result.status == "ok" else None,
        )


def _failure(candidate: Candidate) -> Failure:
    result, error = candidate.result, encodable(str(candidate.result.error))
    return Failure(stage=str(result.stage), error=error, is_wrong=result.status == "wrong", log=candidate.log)


def _cpu_kind() -> str:
    return hash_value([cpu.cpu_name(), cpu.host_features()])[:6]


def _host() -> str:
    """Names the machine by its boot, so that containers which share its cores have one name."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return socket.gethostname()
