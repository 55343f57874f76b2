"""Reads an MLIR file as people save it."""

from pathlib import Path
from typing import Any

from sharkbench.errors import RequestError
from sharkbench.errors.symptom import headline
from sharkbench.processing.items import encoding_of

MAX_BYTES = 1 << 30
BYTECODE_MAGIC = b"ML\xefR"


def require_readable(path: Path) -> None:
    if not path.is_file():
        raise RequestError(f"There is no file {path}. Correct its name.")
    if path.stat().st_size > MAX_BYTES:
        raise RequestError(f"{path} is larger than 1 GiB. Take its weights out, with: iree-ir-tool strip-data")


def read_mlir(path: Path) -> str:
    """In a worker. Gives text with plain newlines, also of bytecode."""
    content = path.read_bytes()
    if content.startswith(BYTECODE_MAGIC):
        return _text_of_bytecode(path, content)
    text = content.decode(encoding_of(content), errors="replace").lstrip("\ufeff")
    if not text.strip() or "\0" in text:
        raise RequestError(f"{path} is empty, or is not MLIR. Give the program as text or as bytecode.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse(content: str | bytes) -> Any:
    """A module, whose ops may be of dialects that the installed IREE lacks if they are in generic form."""
    from iree.compiler import ir

    context = ir.Context()
    context.allow_unregistered_dialects = True
    return ir.Module.parse(content, context)


def _text_of_bytecode(path: Path, content: bytes) -> str:
    from iree.compiler import ir

    try:
        return parse(content).operation.get_asm(enable_debug_info=True) + "\n"
    except ir.MLIRError as error:
        raise RequestError(
            f"{path} is bytecode that the installed IREE cannot read ({headline(str(error))}). "
            f"Save it as text, with the release that wrote it: iree-opt {path.name} -o {path.stem}.mlir"
        ) from error
