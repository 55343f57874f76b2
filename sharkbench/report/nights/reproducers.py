"""Puts the reproducers that a history keeps into its site, each as a zip file."""

import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

from sharkbench.core.manifest import MANIFEST_FILE
from sharkbench.reproducers.document import INPUT_FILE, REDUCED_FILE, REPORT_FILE
from sharkbench.store.records import Files
from sharkbench.suite.history.blobs import BlobStore
from sharkbench.suite.night import Outcome

REPRODUCERS_FOLDER = "reproducers"
# Pages takes a site of 1 GB.
MAX_BYTES, MAX_TOTAL_BYTES = 50e6, 500e6


@dataclass(frozen=True)
class Published:
    """A reproducer. Without a `link`, it is too large for the site. Without a `report` too, it is private."""

    title: str
    link: str | None
    size: int
    report: str


def publish(
    site: Path, outcomes: list[Outcome], blobs: BlobStore, with_private: bool = False
) -> dict[str, list[Published]]:
    """Writes the zip files, and lists them by Case id. What is reduced or got worse has the first claim to room."""
    for stale in (site / REPRODUCERS_FOLDER).glob("*.zip"):
        if re.fullmatch("[0-9a-f]{12}(-reduced)?", stale.stem):
            stale.unlink()
    published: dict[str, list[Published]] = {}
    room = MAX_TOTAL_BYTES
    for outcome in sorted(outcomes, key=lambda each: (not each.reduced, not each.is_worse)):
        for title, suffix, files in (("reduced", "-reduced", outcome.reduced), ("reproducer", "", outcome.reproducer)):
            if files and REPORT_FILE in files and all((blobs.folder / digest).exists() for digest, _ in files.values()):
                size, link = sum(size for _, size in files.values()), None
                if not (with_private or _is_public(outcome, files)):
                    published.setdefault(outcome.case_id, []).append(Published(title, None, size, ""))
                    continue
                if size <= min(MAX_BYTES, room):
                    room, link = room - size, f"{REPRODUCERS_FOLDER}/{outcome.case_id}{suffix}.zip"
                    _write(site / link, files, blobs)
                report = (blobs.folder / files[REPORT_FILE][0]).read_text(encoding="utf-8", errors="replace")
                published.setdefault(outcome.case_id, []).append(Published(title, link, size, report))
    return published


def _is_public(outcome: Outcome, files: Files) -> bool:
    """Whether a reproducer may be published. MLIR holds a model's small weights, and a report quotes it."""
    holds_model = files.keys() & {INPUT_FILE, REDUCED_FILE, MANIFEST_FILE}
    return not outcome.planned.case.private_values and (outcome.result.details.get("is_public") or not holds_model)


def _write(path: Path, files: Files, blobs: BlobStore) -> None:
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, (digest, _) in files.items():
            member = zipfile.ZipInfo(f"{path.stem}/{name}")
            member.external_attr = (0o100755 if name.endswith(".sh") else 0o100644) << 16
            archive.writestr(member, (blobs.folder / digest).read_bytes(), zipfile.ZIP_DEFLATED, compresslevel=1)
