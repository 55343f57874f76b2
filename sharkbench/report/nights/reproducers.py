"""Puts the reproducers that a history keeps into its site, each as a zip file."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

from sharkbench.core.manifest import MANIFEST_FILE
from sharkbench.files import hash_value, inside
from sharkbench.reproducers.document import INPUT_FILE, REDUCED_FILE, REPORT_FILE, Reproducer, is_reproducer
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


class Reproducers:
    """Writes each zip file when it is first asked for, for as long as there is room."""

    def __init__(self, site: Path, blobs: BlobStore, with_private: bool) -> None:
        self._site, self._blobs, self._with_private, self._room = site, blobs, with_private, MAX_TOTAL_BYTES
        self._published: dict[tuple[str, str], Published] = {}
        self._links: set[str] = set()

    def publish_first(self, outcomes: list[Outcome]) -> None:
        """Gives these the first claim to room, and among them what is reduced or got worse."""
        for outcome in sorted(outcomes, key=lambda each: (not each.reduced, not each.is_worse)):
            self.publish(outcome)

    def publish(self, outcome: Outcome) -> list[Published]:
        """Those of its reproducers that the history still keeps."""
        return [
            self._publish(outcome, title, files)
            for title, files in (("reduced", outcome.reduced), ("reproducer", outcome.reproducer))
            if files and REPORT_FILE in files
            if all((self._blobs.folder / digest).exists() for digest, _ in files.values())
        ]

    def publish_folder(self, name: str, folder: Path) -> Published | None:
        """One of the fuzzer's, whose numbers anyone can draw. Files that someone added to it stay out."""
        own = Reproducer.open(folder).files if is_reproducer(folder) else []
        paths = {each: path for each in own if (path := inside(folder, each)).is_file()}
        key = name, hash_value(str(folder))[:12]
        return self._zipped(key, "reproducer", paths) if REPORT_FILE in paths else None

    def _publish(self, outcome: Outcome, title: str, files: Files) -> Published:
        if not (self._with_private or _is_public(outcome, files)):
            return Published(title, None, sum(size for _, size in files.values()), "")
        paths = {name: self._blobs.folder / digest for name, (digest, _) in files.items()}
        return self._zipped((outcome.case_id, hash_value(files)[:12]), title, paths)

    def _zipped(self, key: tuple[str, str], title: str, paths: dict[str, Path]) -> Published:
        if key not in self._published:
            size, link = sum(path.stat().st_size for path in paths.values()), None
            if size <= min(MAX_BYTES, self._room):
                suffix = "-reduced" * (title == "reduced")
                links = (f"{REPRODUCERS_FOLDER}/{name}{suffix}.zip" for name in (key[0], "-".join(key)))
                self._links.add(link := next(each for each in links if each not in self._links))
                self._room -= size
                _write(self._site / link, paths)
            report = paths[REPORT_FILE].read_text(encoding="utf-8", errors="replace")
            self._published[key] = Published(title, link, size, report)
        return self._published[key]


def _is_public(outcome: Outcome, files: Files) -> bool:
    """Whether a reproducer may be published. MLIR holds a model's small weights, and a report quotes it."""
    holds_model = files.keys() & {INPUT_FILE, REDUCED_FILE, MANIFEST_FILE}
    return not outcome.planned.case.private_values and (outcome.result.details.get("is_public") or not holds_model)


def _write(path: Path, files: dict[str, Path]) -> None:
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, source in files.items():
            member = zipfile.ZipInfo(f"{path.stem}/{name}")
            member.external_attr = (0o100755 if name.endswith(".sh") else 0o100644) << 16
            archive.writestr(member, source.read_bytes(), zipfile.ZIP_DEFLATED, compresslevel=1)
