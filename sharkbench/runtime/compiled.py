"""An Artifact's module and weights in memory, from which its sessions are opened."""

from pathlib import Path

from sharkbench.core.archive import WEIGHTS_FILE
from sharkbench.core.manifest import MODULE_FILE, Manifest
from sharkbench.errors import RequestError
from sharkbench.runtime.compatibility import find_device
from sharkbench.runtime.contents import read_file
from sharkbench.runtime.session import Session, open_session, refuse_inherited_gpu
from sharkbench.runtime.weights import Weights


class Compiled:
    def __init__(self, folder: Path, device: int | str | None, verify: bool) -> None:
        self.document = manifest = Manifest.open(folder)
        if manifest.backend != "cpu":
            refuse_inherited_gpu()
        self._gpu, obstacle = find_device(manifest, folder, device)
        if obstacle:
            raise RequestError(obstacle)
        held = [MODULE_FILE, WEIGHTS_FILE]
        manifest.require_files(folder, held)
        if verify:
            manifest.require_files(folder, [name for name in manifest.files if name not in held], compare_hashes=True)
        self._code, self._weights = read_file(manifest, folder, MODULE_FILE, verify), Weights(manifest, folder, verify)
        self.require_unchanged = self._weights.require_unchanged
        # Our kernels read packed weights in place. IREE's own make copies for each session.
        self.shares_weights = bool(manifest.packed) and not self._gpu

    def open(self, threads: int, sibling: Session | None) -> Session:
        return open_session(self._code, self._weights, threads, self._gpu, sibling)

    def device_bytes(self, session: Session) -> int:
        # The Vulkan driver takes the weights from a pool that its allocator does not count.
        is_uncounted = self._gpu and self._gpu.target == "vulkan"
        return (self._weights.size if is_uncounted else 0) + session.device.allocator.statistics["device_bytes_peak"]
