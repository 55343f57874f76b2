"""Keeps an Artifact's processor files as they were at `load`, though they are read later, and by their paths."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from sharkbench.core.manifest import PROCESSOR_FOLDER, Contents
from sharkbench.errors import RequestError
from sharkbench.files import files_under
from sharkbench.runtime.contents import read_file

T = TypeVar("T")


class PinnedFiles:
    """The Artifact's own folder serves until it changes, so that a read-only system needs no temporary files."""

    def __init__(self, manifest: Contents, artifact: Path, verify: bool) -> None:
        self._original = folder = artifact / PROCESSOR_FOLDER
        self._current = folder, _stamps(folder)
        present = {name for name in files_under(folder) if not Path(name).name.startswith(".")}
        prefix = f"{PROCESSOR_FOLDER}/"
        listed = {name.removeprefix(prefix) for name in manifest.files if name.startswith(prefix)}
        if verify and (added := sorted(present - listed)):
            raise RequestError(
                f"{folder / added[0]} is no file of this Artifact, and could change its answers. Delete it, or put it "
                "in the model's folder and compile again."
            )
        names = listed if verify else present
        self._contents = {name: read_file(manifest, artifact, prefix + name, verify) for name in names}

    def folder(self) -> Path:
        """A folder that holds the files as they were loaded. It is a new one whenever they have been touched."""
        folder, stamps = self._current
        if _stamps(folder) != stamps:
            folder = self._copy()
            self._current = folder, _stamps(folder)
        return folder

    def use(self, function: Callable[[Path], T]) -> T:
        """Calls it again if the files changed meanwhile, whether it answered or failed."""
        while True:
            folder = self.folder()
            try:
                result = function(folder)
            except Exception:
                if self.folder() == folder:
                    raise
            else:
                if self.folder() == folder:
                    return result

    def _copy(self) -> Path:
        from multiprocessing.util import Finalize

        try:
            folder = Path(tempfile.mkdtemp(prefix="sharkbench-processor-"))
            # Unlike weakref's, it runs in a worker of multiprocessing too, and only in the process that made it.
            Finalize(self, shutil.rmtree, (folder, True), exitpriority=0)
            for name, content in self._contents.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
        except OSError as error:
            raise RequestError(
                f"{self._original} has changed since it was loaded, and its earlier files cannot be restored in a "
                f"temporary folder ({error}). Load the Artifact again."
            ) from error
        return folder


def _stamps(folder: Path | str) -> dict[str, Any] | None:
    stamps: dict[str, Any] = {}
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                status = entry.stat()
                is_folder = entry.is_dir(follow_symlinks=False)
                stamps[entry.name] = _stamps(entry.path) if is_folder else (status.st_ino, status.st_ctime_ns)
    except OSError:
        return None
    return stamps
