"""Tells from MODEL which kind of source it is."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sharkbench.core.case import GENERATION_FIELDS, ITEM_FIELDS, TYPE_FIELDS, Case, refuse_options
from sharkbench.core.manifest import MANIFEST_FILE
from sharkbench.core.tasks import DIFFUSION_PARTS
from sharkbench.errors import RequestError, Unavailable
from sharkbench.sources import architectures, fuzz, ops
from sharkbench.sources.architectures.source import Architecture
from sharkbench.sources.base import Maker, Source
from sharkbench.sources.checkpoint import Checkpoint
from sharkbench.sources.diffusion import Pipeline
from sharkbench.sources.diffusion.components import is_diffusion
from sharkbench.sources.files.repository import CONFIG, Folder, Repository, hub_file, open_repository
from sharkbench.sources.fuzz.source import FuzzSource
from sharkbench.sources.gguf.source import SUFFIX as GGUF_SUFFIX
from sharkbench.sources.gguf.source import GgufCheckpoint, only_gguf
from sharkbench.sources.graphs.source import SUFFIXES, GraphFile, kind_of, not_a_graph
from sharkbench.sources.modules.source import LiveModule, PythonFile
from sharkbench.sources.onnx import node_tests
from sharkbench.sources.onnx.node_tests.source import NodeTest
from sharkbench.sources.onnx.repository import SUFFIX as ONNX_SUFFIX
from sharkbench.sources.onnx.repository import OnnxCheckpoint, fetched, folder_around, only_file
from sharkbench.sources.onnx.source import OnnxFile
from sharkbench.sources.ops.source import OpTest
from sharkbench.sources.torchvision import PREFIX as TORCHVISION_PREFIX
from sharkbench.sources.torchvision.source import TorchvisionModel
from sharkbench.tasks import tasks_named

if TYPE_CHECKING:
    from sharkbench.catalog import Catalog, CatalogEntry

MODEL_FORMS = (
    "MODEL is a Hub id, a catalog name, a model's folder, an Artifact's folder, FILE.py:FUNCTION, "
    "torchvision:NAME, architecture:TYPE, op:NAME, onnx-op:NAME, a .pt2, TorchScript, .gguf, .onnx or .mlir file, "
    "a reproducer, or a folder of .mlir files and reproducers."
)
OWN_MODEL_OPTIONS = (
    "task", "num_labels", "revision", "weights", "layers", "ip_adapter",
    *GENERATION_FIELDS, *TYPE_FIELDS, *ITEM_FIELDS,
)  # fmt: skip


def kind_by_name(model: str) -> str | None:
    """A saved graph's format, where MODEL alone tells it."""
    is_onnx = model.startswith(node_tests.PREFIX) or hub_file(model, ONNX_SUFFIX)
    return OnnxFile.kind if is_onnx else kind_of(Path(model).expanduser())


def is_artifact(model: str) -> bool:
    folder = Path(model).expanduser()
    return (folder / MANIFEST_FILE).is_file() and not any(folder.glob("*config.json"))


def open_source(
    case: Case,
    live: object | None,
    offline: bool,
    scratch: Path,
    catalog: "Catalog | None" = None,
    make: Maker | None = None,
    stored: Folder | None = None,
) -> Source:
    """`stored` holds the model's files as a tank kept them."""
    from sharkbench.catalog import open_catalog

    def make_here(function: Any, *arguments: Any, **_: Any) -> tuple[Path, dict[str, Any]]:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        return folder, function(folder, *arguments)

    catalog, make = catalog or open_catalog(), make or make_here
    file, _, function = case.model.rpartition(":")
    if live is not None or file.endswith(".py"):
        refuse_options(case, OWN_MODEL_OPTIONS, "a module that Python code builds")
        return LiveModule(live, scratch) if live is not None else PythonFile(Path(file).expanduser(), function, scratch)
    if case.model.startswith(TORCHVISION_PREFIX):
        return TorchvisionModel(case, offline, scratch)
    if case.model.startswith(architectures.PREFIX):
        return Architecture(case, catalog.architectures, make, scratch)
    if case.model.startswith(fuzz.PREFIX):
        refuse_options(case, OWN_MODEL_OPTIONS, "a fuzzer's program")
        return FuzzSource(case)
    if case.model.startswith((ops.PREFIX, node_tests.PREFIX)):
        refuse_options(case, OWN_MODEL_OPTIONS, "an op test")
        return OpTest(case, make) if case.model.startswith(ops.PREFIX) else NodeTest(case, make)

    def onnx_in(repository: Repository, file: str) -> Source:
        if CONFIG in repository.files and not case.inputs:
            return OnnxCheckpoint(repository, file, case, offline, scratch, make)
        refuse_options(replace(case, revision=None), OWN_MODEL_OPTIONS, "a saved graph")
        return OnnxFile(fetched(repository, file, make)[0], scratch)

    def gguf_in(repository: Repository, file: str) -> Source:
        return GgufCheckpoint(repository, file, case, offline, scratch, make)

    for suffix, source_in in ((ONNX_SUFFIX, onnx_in), (GGUF_SUFFIX, gguf_in)):
        if on_hub := hub_file(case.model, suffix):
            return source_in(stored or open_repository(on_hub[0], case.revision, offline, on_hub[1]), on_hub[1])
    path = Path(case.model).expanduser()
    could_be_hub_id = len(path.parts) == 2 and not path.parent.exists()
    if path.suffix.lower() == GGUF_SUFFIX and not path.is_dir() and not could_be_hub_id:
        refuse_options(case, ("revision",), "a local file")
        if not path.parent.is_dir():
            raise RequestError(f"There is no file {path}. Check the path.")
        return gguf_in(Folder(path.parent, str(path.parent.absolute())), path.name)
    if path.suffix == ".py" and not path.is_dir():
        raise RequestError(f"Name the function that returns (module, inputs): {case.model}:FUNCTION")
    if kind_of(path) == OnnxFile.kind and not case.inputs and (around := folder_around(path)):
        return onnx_in(*around)
    if kind := kind_of(path):
        refuse_options(case, OWN_MODEL_OPTIONS, "a saved graph")
        return OnnxFile(path, scratch) if kind == OnnxFile.kind else GraphFile(path, kind)
    if path.suffix.lower() in SUFFIXES and not path.is_dir() and not could_be_hub_id:
        raise not_a_graph(path)
    if path.is_file():
        in_checkpoint = (path.parent / "config.json").exists()
        raise RequestError(
            f"{case.model} is a file. " + (f"Pass its folder, {path.parent}." if in_checkpoint else MODEL_FORMS)
        )
    if case.task and case.task not in DIFFUSION_PARTS:
        tasks_named(case.task)
    repository = stored or _repository(case, catalog.entry_for(case.model), offline, scratch)
    if is_diffusion(repository):
        return Pipeline(repository, case, offline, scratch)
    if case.task in DIFFUSION_PARTS:
        raise RequestError(f"--task {case.task} needs a Diffusers pipeline or component, and {case.model} is neither.")
    if case.weights == "pretrained" and (own := only_file(repository)):
        return onnx_in(repository, own)
    if own := only_gguf(repository, case):
        return gguf_in(repository, own)
    return Checkpoint(repository, case, offline, scratch, make)


def _repository(case: Case, entry: "CatalogEntry | None", offline: bool, scratch: Path) -> Repository:
    if entry and entry.settings and case.weights == "random" and not case.revision:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        for path, text in entry.settings.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        return Folder(folder, entry.id)
    try:
        return open_repository(entry.id if entry else case.model, case.revision, offline)
    except Unavailable as error:
        with suppress(Unavailable):  # The Hub knows some models without their owner, and so may its cache.
            return open_repository(case.model, case.revision, offline=True)
        if entry and entry.settings:
            raise Unavailable(f"{error} With --weights random, this model needs no download.") from error
        raise
