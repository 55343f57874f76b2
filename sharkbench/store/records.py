"""The schema of a tank's records, which are untrusted input.

A record names every file of one build by its hash, so its own hash pins them all.
"""

import hashlib
from functools import cached_property
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from sharkbench.core.case import Case
from sharkbench.errors import RequestError

FORMAT_VERSION = 1
MAX_FILES, MAX_FILE_BYTES = 10_000, 1 << 42
MAX_NAME_BYTES, MAX_DEPTH = 255, 12
PROGRAM, GOLDEN, PROCESSOR, ARTIFACT, SOURCE = "program", "golden", "processor", "artifact", "source"
# Other kinds are never taken from a tank. Some hold what a framework would unpickle.
SHARED_KINDS = (PROGRAM, GOLDEN, PROCESSOR, ARTIFACT, SOURCE, "onnx")
BASELINE_KINDS = (SOURCE, "onnx")

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Size = Annotated[int, Field(ge=0, le=MAX_FILE_BYTES)]


def _safe_paths(files: dict[str, Any]) -> dict[str, Any]:
    for name in files:
        parts = name.split("/")
        if "" in parts or "." in parts or ".." in parts or "\0" in name or "\\" in name:
            raise ValueError(f"the file {name[:80]!r} is outside its folder")
        if len(parts) > MAX_DEPTH or (len(name) > 60 and max(len(part.encode()) for part in parts) > MAX_NAME_BYTES):
            raise ValueError(f"the name {name[:80]!r} is too long")
        if len(parts) > 1 and any("/".join(parts[:end]) in files for end in range(1, len(parts))):
            raise ValueError(f"the folder of {name[:80]!r} is also a file")
    return files


# The digest and the size of each, by its name.
Files = Annotated[dict[str, tuple[Digest, Size]], Field(max_length=MAX_FILES), AfterValidator(_safe_paths)]


class Document(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class StoredEntry(Document):
    """An entry of the cache. `key` is the hash of its key there."""

    kind: str
    key: Digest
    files: Files
    facts: dict[str, Any]
    seconds: float


class Fit(Document):
    """What an Artifact needs of a machine, in its manifest's words."""

    backend: str
    architecture: str
    cpu: str
    cpu_features: list[str]
    runtime_version: str


class Summary(Document):
    """What a record and its row in an index share.

    The first of `names` is the model's own. `recipe` is the one really used. Without an Artifact there is no fit.
    `edition` is the same for all builds of the same files of a model, and changes when it is trained again.
    """

    names: Annotated[list[str], Field(min_length=1)]
    time: str
    edition: str = ""
    case: Case
    recipe: str
    fit: Fit | None


class Row(Summary):
    """A record's row in an index. `keys` are those of its entries, by kind."""

    digest: Digest
    size: int
    keys: dict[str, list[str]]


class Record(Summary):
    format_version: int
    entries: list[StoredEntry]

    def first(self, kind: str) -> StoredEntry | None:
        return next((entry for entry in self.entries if entry.kind == kind), None)

    def to_bytes(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode() + b"\n"


class StoredRecord:
    """A validated record, with the exact bytes that its digest is the hash of."""

    def __init__(self, content: bytes, origin: object) -> None:
        self.content, self.digest = content, hashlib.sha256(content).hexdigest()
        try:
            self.record = Record.model_validate_json(content)
        except ValidationError as error:
            require_known_version(parsed_or_none(content), origin)
            raise RequestError(f"A record in {origin} is refused: {first_fault(error)}.") from None
        require_known_version({"format_version": self.record.format_version}, origin)

    @cached_property
    def row(self) -> Row:
        keys: dict[str, list[str]] = {}
        for entry in self.record.entries:
            keys.setdefault(entry.kind, []).append(entry.key)
        summary = {name: getattr(self.record, name) for name in Summary.model_fields}
        return Row(**summary, digest=self.digest, size=sum(blobs_of(self.record.entries).values()), keys=keys)


def blobs_of(entries: list[StoredEntry]) -> dict[str, int]:
    """The size of each blob of these entries, by its digest."""
    return dict(file for entry in entries for file in entry.files.values())


def parsed_or_none(content: bytes) -> Any:
    try:
        return from_json(content)
    except (ValueError, RecursionError):
        return None


def require_known_version(document: Any, origin: object) -> None:
    version = document.get("format_version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise RequestError(
            f"{origin} has format version {version}, and this sharkbench reads up to {FORMAT_VERSION}. "
            "Upgrade sharkbench."
        )


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc']))[:200]}: {fault['msg'].removeprefix('Value error, ')}".lstrip(": ")
