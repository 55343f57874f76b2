"""The paths in a catalog file. They start at its folder, never at the working folder."""

from pathlib import Path

from sharkbench.catalog.reading import mistake
from sharkbench.core.case import local_path

FILE_SUFFIXES = (".pt2", ".pt", ".pth", ".torchscript", ".onnx", ".mlir", ".mlirbc")
WHERE_PATHS_START = "A path starts at this file's folder"


def is_path(model: str, folder: Path) -> bool:
    """Whether MODEL, as read in `folder`, can only mean a file or a folder, even if that is not there."""
    first, *rest = model.split("/")
    if model.startswith(("/", ".", "~")) or ".py:" in model or model.endswith("/"):
        return True
    if ":" in first:
        return False
    if not rest:
        return model.lower().endswith(FILE_SUFFIXES)
    # The Hub has OWNER/NAME and OWNER/NAME/FILE.onnx.
    return bool(local_path(str(folder / first))) or (len(rest) > 1 and not model.lower().endswith(".onnx"))


def model_beside(file: Path, model: str) -> str | None:
    """MODEL with its whole path, if it lies where the catalog `file` says."""
    path, colon, function = model.rpartition(":") if ".py:" in model else (model, "", "")
    place = local_path(str(file.parent / Path(path).expanduser()))
    return f"{place.resolve()}{colon}{function}" if place else None


def local_model(file: Path, key: str, model: str) -> str | None:
    """As `model_beside`, and refuses a path that leads nowhere. None stands for a name."""
    if not (found := model_beside(file, model)) and is_path(model, file.parent):
        raise mistake(file, key, f"there is no such file. {WHERE_PATHS_START}")
    return found
