"""Reads the metadata and the table of tensors of a GGUF model, and refuses a file that holds none."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf

from sharkbench.errors import RequestError

ORIGINAL = "Pass the checkpoint that it was made from."
NOT_MODELS = {
    "mmproj": "an mmproj file, which holds only an encoder of images or sound. Pass the language model's file",
    "adapter": "a LoRA adapter. Merge it with llama-export-lora, or pass the PEFT adapter that it was made from",
    "imatrix": "an importance matrix, which holds no weights. Pass the model's file",
}


@dataclass(frozen=True)
class Header:
    """`tensors` has each one's file too."""

    name: str
    metadata: dict[str, Any]
    tensors: dict[str, tuple[Path, gguf.ReaderTensor]]

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture"))

    def refusal(self, what: str) -> RequestError:
        return RequestError(f"{self.name} has {what}. {ORIGINAL}")


def read_header(paths: list[Path]) -> Header:
    readers, name = list(map(_open, paths)), paths[0].name
    try:
        metadata = {key: field.contents() for key, field in readers[0].fields.items()}
    except UnicodeDecodeError as error:
        raise RequestError(f"{name} has metadata that is not UTF-8. {ORIGINAL}") from error
    kind = "mmproj" if metadata.get("general.architecture") == "clip" else metadata.get("general.type")
    if kind in NOT_MODELS:
        raise RequestError(f"{name} is {NOT_MODELS[kind]}.")
    if (count := metadata.get("split.count") or 1) != len(paths):
        raise RequestError(f"{name} is one of {count} parts. Name them as in model-00001-of-{count:05}.gguf.")
    tensors = {each.name: (path, each) for path, reader in zip(paths, readers, strict=True) for each in reader.tensors}
    return Header(name, metadata, tensors)


def _open(path: Path) -> gguf.GGUFReader:
    with path.open("rb") as stream:
        start = stream.read(24)
    if start == b"version https://git-lfs.":
        raise RequestError(f"{path.name} is only a Git LFS pointer. Run `git lfs pull` there.")
    if not start.startswith(b"GGUF"):
        raise RequestError(f"{path.name} is not a GGUF file: it starts with {start[:8]!r}. Download it again.")
    if (version := int.from_bytes(start[4:8], "little")) not in (2, 3) and len(start) >= 8:
        what = "big-endian" if version and not version & 0xFFFF else f"of GGUF version {version}"
        raise RequestError(f"{path.name} is {what}, which cannot be read. {ORIGINAL}")
    try:
        return gguf.GGUFReader(path)
    except (ValueError, LookupError, OverflowError) as error:
        if gguf.GGMLQuantizationType.__name__ in str(error):
            number = str(error).split()[0].removeprefix("np.uint32(").rstrip(")")
            raise RequestError(
                f"{path.name} has tensors of type {number}, which the gguf package does not know. "
                "Upgrade that, or pass a file of another type, such as Q4_K_M or Q8_0."
            ) from error
        raise RequestError(
            f"{path.name} is cut short or damaged: its {path.stat().st_size:,} bytes do not hold what its header "
            "lists. Download it again."
        ) from error
