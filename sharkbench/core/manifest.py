"""What an Artifact says about itself. It opens on any machine, also where the module cannot run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sharkbench.core.case import Case
from sharkbench.core.signature import Signature
from sharkbench.errors import RequestError
from sharkbench.files import MANIFEST_FILE, hash_file, hash_value, inside
from sharkbench.files.documents import Stored, read_document, write_document

FORMAT_VERSION = 2
MODULE_FILE = "module.vmfb"
GOLDEN_FOLDER = "golden"
PROCESSOR_FOLDER = "processor"
SIGNATURE_HASH = "signature_sha256"


class Contents(Stored):
    """A document that lists the files of its folder, each with its size and hash."""

    files: dict[str, dict[str, Any]]

    def require_files(self, folder: Path, names: list[str], compare_hashes: bool = False) -> None:
        for name in names:
            path, expected = inside(folder, name), self.files[name]
            if not path.is_file():
                fault = "is missing"
            elif path.stat().st_size != expected["size"]:
                fault = f"has {path.stat().st_size} bytes instead of {expected['size']}"
            elif compare_hashes and hash_file(path) != expected["sha256"]:
                fault = "has changed since it was built"
            else:
                continue
            raise _damaged(path, fault)


@dataclass(frozen=True)
class Manifest(Contents):
    """docs/artifacts.md describes each field."""

    case: Case
    signature: Signature
    recipe: str
    rewrites: dict[str, int]
    toolchain: dict[str, str]
    runtime_version: str
    architecture: str
    cpu: str
    cpu_features: list[str]
    flags: list[str]
    schedule: dict[str, int]
    packed: dict[str, dict[str, Any]]
    weight_bytes: dict[str, int]
    files: dict[str, dict[str, Any]]
    backend: str = "cpu"
    checked: bool = False
    conclusive: bool | None = None
    notes: list[str] = field(default_factory=list)
    # Apart from `files`, since the module runs without it.
    readme: dict[str, Any] = field(default_factory=dict)
    is_verbatim: bool = False
    program_flags: tuple[str, ...] = ()
    sharkbench_version: str | None = None
    commits: dict[str, str] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        content = self.to_json()
        content[SIGNATURE_HASH] = hash_value(content["signature"])
        write_document(folder / MANIFEST_FILE, FORMAT_VERSION, content)

    @classmethod
    def open(cls, folder: Path) -> "Manifest":
        if not (folder / MANIFEST_FILE).is_file():
            graphs = "Its ONNX files are for ONNX Runtime, and for sharkbench run. " * any(folder.glob("*.onnx"))
            raise RequestError(
                f"{folder} is not an Artifact: it has no {MANIFEST_FILE}. {graphs}"
                "Make one with: sharkbench compile MODEL -o DIR, or fetch one with: sharkbench tank pull NAME -o DIR"
            )
        return read_document(folder / MANIFEST_FILE, FORMAT_VERSION, cls.from_json)

    @classmethod
    def open_intact(cls, folder: Path) -> "Manifest":
        manifest = cls.open(folder)
        manifest.require_files(folder, list(manifest.files), compare_hashes=True)
        return manifest

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Manifest":
        # Manifests of release 0.1.0 do not say. It checked whatever it built for the machine at hand.
        return super().from_json({"checked": data["case"].get("target", "cpu") == "cpu"} | data)

    def require_files(self, folder: Path, names: list[str], compare_hashes: bool = False) -> None:
        if compare_hashes and has_changed_signature(folder):
            raise _damaged(folder / MANIFEST_FILE, "has changed since it was built")
        super().require_files(folder, names, compare_hashes)


def _damaged(path: Path, fault: str) -> RequestError:
    return RequestError(f"{path} {fault}. Copy the whole Artifact again, or compile the model again.")


def has_changed_signature(folder: Path) -> bool:
    """The answers depend on it, and no entry of `files` covers it."""

    def differs(data: dict[str, Any]) -> bool:
        return SIGNATURE_HASH in data and data[SIGNATURE_HASH] != hash_value(data["signature"])

    return read_document(folder / MANIFEST_FILE, FORMAT_VERSION, differs)
