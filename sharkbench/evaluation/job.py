"""The evaluate job: reads the rows, then builds, checks, scores and times each engine in each precision."""

import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from sharkbench.builds.build import Calibration
from sharkbench.builds.calibration import is_calibrated
from sharkbench.core.case import Case, local_path, refuse_options
from sharkbench.core.manifest import PROCESSOR_FOLDER
from sharkbench.core.precision import FP32
from sharkbench.core.result import Result
from sharkbench.data.rows import require_data
from sharkbench.data.sample import digest_of
from sharkbench.engines import DEFAULT_ENGINES, engine_named
from sharkbench.errors import RequestError, StageError
from sharkbench.evaluation.dataset import Dataset, read_dataset
from sharkbench.evaluation.intervals import quality_of
from sharkbench.evaluation.outcome import Evaluation, name_of
from sharkbench.evaluation.request import DEFAULT_PRECISIONS, Request
from sharkbench.evaluation.scorers import scorers_for
from sharkbench.evaluation.scoring import Scores, score
from sharkbench.evaluation.traffic import traffic_of
from sharkbench.graphs.executable import holds_graphs
from sharkbench.machine.packages import installed_version
from sharkbench.pipeline import intake, jobs
from sharkbench.pipeline.load import bench_under_load
from sharkbench.pipeline.output import require_writable, write_candidate
from sharkbench.pipeline.qualify import Candidate, new_result
from sharkbench.pipeline.run import Run, open_run
from sharkbench.processing.context import Context, context_in_scratch
from sharkbench.request.settings import Settings, parse_options
from sharkbench.request.validity import limit_for
from sharkbench.sources import is_artifact
from sharkbench.text import counted

COMMAND = "evaluate"
log = logging.getLogger(__name__)


def evaluate(case: Case, settings: Settings, request: Request, output: Path | None = None) -> Evaluation:
    """Writes the files of the recommendation, if there is one."""
    require_data(request.data)
    if output:
        require_writable(output)
    if case.mode == "train":
        raise RequestError("evaluate scores a model's answers, and a training step gives none. Leave out --mode.")
    with open_run(settings) as run, ExitStack() as stack:
        run.require_bindings()
        folder = Path(case.model).expanduser()
        job = _Job(run, request, Path(tempfile.mkdtemp(dir=run.cache.scratch)))
        if is_artifact(case.model) or holds_graphs(folder):
            job.of_folder(folder, case)
        else:
            job.of_model(case, stack)
        evaluation = job.timed()
        if output and (chosen := evaluation.recommended) and engine_named(chosen.engine).writes_files:
            write_candidate(job.candidates[name_of(chosen)], output, run.cache.scratch)
            evaluation.written = output
            if request.candidate_labels:
                evaluation.notes.append(f"{output} takes any candidate labels, so give them again when you run it.")
        return evaluation


class _Job:
    def __init__(self, run: Run, request: Request, scratch: Path) -> None:
        self.run, self.request, self.scratch = run, request, scratch
        self.candidates, self.scores = dict[str, Candidate](), dict[str, Scores]()
        self.reference: tuple[str, Scores] | None = None
        self.dataset: Dataset

    def of_model(self, case: Case, stack: ExitStack) -> None:
        run, precisions = self.run, self.request.precision or DEFAULT_PRECISIONS
        if self.request.reference:
            raise RequestError("--reference is for an Artifact. A model is compared with itself in fp32, so drop it.")
        for name in run.settings.engines:
            engine_named(name)
        try:
            (model,) = intake.open_models(run, [case], None, with_weights=False)
        except StageError as error:
            raise RequestError(f"{case.model} cannot be loaded. {error.message}") from error
        files = model.processor_files()
        context = stack.enter_context(context_in_scratch(files, model.case.task, model.processing, self.scratch))
        calibrates = any(is_calibrated(replace(case, precision=name)) for name in precisions)
        if run.settings.calibration and not calibrates:
            raise RequestError("--calibration is for int8 with the tuned recipe. Add that, or leave it out.")
        self._read(context, model.case, calibrates and not run.settings.calibration)
        if items := self.dataset.calibration:
            self.run = replace(run, calibration=Calibration(tuple(items), digest_of(items)))
        reference = self._score_reference(case, model.source.kind)
        for precision in precisions:
            asked = replace(case, precision=precision)
            for candidate in self._built(asked, replace(model.case, precision=precision), model.source.kind, reference):
                self._score(candidate)

    def of_folder(self, folder: Path, asked: Case) -> None:
        document = intake.open_checkable(folder)
        built, what = document.case, "an Artifact, which is evaluated as it is"
        refuse_options(asked, tuple(asked.changed_fields().keys() - {"model"}), what)
        if set(self.request.precision) - {built.precision} or self.run.settings.calibration:
            raise RequestError(f"{folder} is in {built.precision}. For others, or to calibrate, give the model itself.")
        if self.run.settings.engines != DEFAULT_ENGINES:
            raise RequestError(f"{folder} runs on its own engine. Leave out --engines, or give the model itself.")
        context = Context(folder.absolute() / PROCESSOR_FOLDER, built.task or "", document.signature.processing)
        self._read(context, built, holds_out=False)
        if not (original := self._original(document)):
            why = "Nothing is compared with fp32, since " + (
                "the model itself is not at hand. Give it as --reference MODEL."
                if installed_version("torch")
                else "that needs the whole installation, with PyTorch."
            )
            if not self.dataset.metrics[0].needs_labels:
                raise RequestError(" ".join([f"{self.request.data} has no labels.", *self.dataset.notes, why]))
            self.dataset.notes.append(why)
        else:
            (case,), _ = parse_options(original[0], original[1], full_size=True)
            self._score_reference(case, intake.open_models(self.run, [case], None, with_weights=False)[0].source.kind)
        self._score(jobs.examine_artifact(self.run, folder))

    def timed(self) -> Evaluation:
        results: list[Result] = [each.result for each in self.candidates.values()]
        if self.scores:
            first = self.reference[1] if self.reference else next(iter(self.scores.values()))
            rows = next(self.candidates[name].result.case.batch_size or 1 for name in self.scores)
            seconds = sum(each.seconds for each in self.scores.values())
            traffic = traffic_of(first.sample, self.dataset.scorer, rows, seconds)
            loads = self.run.settings.concurrency or (1,)
            results = [
                each for clients in loads for each in bench_under_load(self.run, self.candidates, clients, traffic)
            ]
            if first.cut_rows:
                self.dataset.notes.append(f"The model's limit cuts the text of {counted(first.cut_rows, 'row')}.")
        changes = {name: each.changes for name, each in self.scores.items() if each.changes}
        reference, dataset = self.reference and self.reference[0], self.dataset
        return Evaluation(
            dataset.name, dataset.metrics[0], self.request.max_drop, reference, results, changes, dataset.notes
        )

    def _read(self, context: Context, case: Case, holds_out: bool) -> None:
        scorers = scorers_for(context, case, self.request.predict_options)
        self.dataset = read_dataset(self.request, scorers, self.scratch, holds_out)

    def _original(self, document: Any) -> tuple[str, dict[str, Any]] | None:
        """The model that an Artifact was built of. Its manifest may name only a checkpoint on the Hub, and no code."""
        built: Case = document.case
        options = {"task": built.task, "num_labels": built.num_labels, "weights": built.weights}
        options |= {"num_beams": built.num_beams, "layers": built.layers}
        if self.request.reference:
            return self.request.reference, options
        name, commit = next(iter(document.commits.items()), ("", ""))
        is_on_hub = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) and not local_path(name) and built.capture != "onnx"
        return (name, options | {"revision": commit}) if is_on_hub and installed_version("torch") else None

    def _score_reference(self, case: Case, source: str | None) -> Candidate:
        engine = "ort" if source == "onnx" else "torch"
        plain = replace(case, precision=FP32.name, tf32=False)
        (candidate,) = self._qualified(plain, (engine,))
        try:
            if not candidate.process:
                raise StageError(str(candidate.result.stage), str(candidate.result.error))
            self.reference = name_of(candidate.result), self._scores_of(candidate, is_reference=True)
        except StageError as error:
            raise RequestError(f"The model itself gives no answers on {engine} in fp32: {error}") from error
        return candidate

    def _built(self, case: Case, filled: Case, source: str | None, reference: Candidate) -> Iterator[Candidate]:
        """In the order of the engines. One that cannot serve this precision is skipped."""
        found: dict[str, Candidate] = {}
        for name in self.run.settings.engines:
            if limit := limit_for(filled, COMMAND, source, name):
                found[name] = Candidate(new_result(self.run, filled, name, "skipped", "load", limit.reason))
            elif (name, case.precision, case.tf32) == (reference.result.engine, FP32.name, False):
                found[name] = reference
        if left := tuple(name for name in self.run.settings.engines if name not in found):
            found |= zip(left, self._qualified(case, left), strict=True)
        return (found[name] for name in self.run.settings.engines)

    def _qualified(self, case: Case, engines: tuple[str, ...]) -> list[Candidate]:
        own = tuple(each for each in case.engine_options if each.partition(".")[0] in engines)
        file = self.run.settings.calibration if is_calibrated(case) and "iree" in engines else None
        run = replace(self.run, settings=replace(self.run.settings, engines=engines, calibration=file))
        (candidates,) = jobs.qualify_all(run, [replace(case, engine_options=own)], None, COMMAND)
        return list(candidates.values())

    def _score(self, candidate: Candidate) -> None:
        self.candidates[name := name_of(candidate.result)] = candidate
        if not candidate.process:
            return
        is_reference = bool(self.reference and self.reference[0] == name)
        try:
            own = self.reference[1] if self.reference and is_reference else self._scores_of(candidate, False)
        except (StageError, RequestError) as error:
            if isinstance(error, RequestError) and not candidate.build:  # The Artifact cannot take these rows.
                raise
            failure = error if isinstance(error, StageError) else StageError("run", str(error), kind=error.kind)
            self.candidates[name] = replace(candidate, result=candidate.result.failing(failure), process=None)
            return
        base, result = self.reference[1].statistics if self.reference else {}, candidate.result
        metrics = (each for each in self.dataset.metrics if each.name in own.statistics)
        found = [quality_of(each, own.statistics[each.name], base.get(each.name)) for each in metrics]
        result.quality, *result.other_metrics = (
            [replace(each, low=0.0, high=0.0) for each in found] if is_reference else found
        )
        result.changed_rows = own.changed_rows if self.reference and self.dataset.scorer.is_discrete else None
        self.scores[name] = own if is_reference else replace(own, statistics={})

    def _scores_of(self, candidate: Candidate, is_reference: bool) -> Scores:
        assert candidate.process
        name = f"{candidate.result.engine} in {candidate.result.case.precision}"
        log.info("score: %s", name)
        answers = self.scratch / "answers" if is_reference or self.reference else None
        with self.run.using_cpu():
            return score(name, candidate.process, self.dataset, answers, is_reference)
