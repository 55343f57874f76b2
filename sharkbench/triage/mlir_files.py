"""Reads an MLIR file as people save it."""

from pathlib import Path

from sharkbench.errors import RequestError
from sharkbench.processing.items import encoding_of

SUFFIXES = (".mlir", ".mlirbc")
MAX_BYTES = 1 << 30
BYTECODE_MAGIC = b"ML\xefR"


def read_mlir(path: Path) -> str | bytes:
    """Gives text with plain newlines, or bytecode as it is."""
    if not path.is_file():
        raise RequestError(f"There is no file {path}. Correct its name.")
    if path.stat().st_size > MAX_BYTES:
        raise RequestError(f"{path} is larger than 1 GiB. Take its weights out, with: iree-ir-tool strip-data")
    content = path.read_bytes()
    if content.startswith(BYTECODE_MAGIC):
        return content
    text = content.decode(encoding_of(content), errors="replace").lstrip("\ufeff")
    if not text.strip() or "\0" in text:
        raise RequestError(f"{path} is empty, or is not MLIR. Give the program as text or as bytecode.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
