"""A site's folder. Its mark lists what we wrote there, and nothing else is replaced."""

import re
from pathlib import Path

from sharkbench.errors import RequestError
from sharkbench.files.outputs import is_writable
from sharkbench.report.nights.reproducers import REPRODUCERS_FOLDER
from sharkbench.report.nights.site.context import CASES_FOLDER, RUNS_FOLDER

MARK_FILE = ".sharkbench-report"
# Each folder, with the names of our files in it.
FOLDERS = {
    CASES_FOLDER: r"[0-9a-f]{12}(-\d+)?\.html",
    RUNS_FOLDER: r"\d{8}-\d{6}-[0-9a-f]{6}\.html",
    REPRODUCERS_FOLDER: r"[0-9a-f]{12}(-[0-9a-f]{12})?(-reduced)?\.zip",
}
# Release 0.1.0 left its mark empty, and wrote these.
FIRST_NAMES = (
    "index.html", "grid.html", "failures.html", "speed.html", "trends.html", "report.css", "report.js",
    "results.json", "results.csv", "summary.md", "junit.xml", CASES_FOLDER, REPRODUCERS_FOLDER,
)  # fmt: skip


def require_own(folder: Path, files: list[str]) -> None:
    if not is_writable(folder, as_folder=True):
        raise RequestError(f"-o {folder} cannot be written. Give a folder, in a writable place.")
    own = _written(folder)
    if taken := [name for name in (*files, *FOLDERS) if name not in own and (folder / name).exists()]:
        raise RequestError(f"-o {folder} holds {taken[0]}, which is of no earlier report. Give another folder.")


def clear_folder(folder: Path, files: list[str], pages: list[str]) -> None:
    """Makes it ready for these files. Of `pages`, those that an earlier report wrote go, since some may not return."""
    earlier = _written(folder)
    for name in earlier.intersection(pages):
        (folder / name).unlink(missing_ok=True)
    for name in (CASES_FOLDER, RUNS_FOLDER):
        (folder / name).mkdir(parents=True, exist_ok=True)
    names = sorted(earlier.difference(pages).union(files, FOLDERS))
    (folder / MARK_FILE).write_text("".join(f"{name}\n" for name in names), encoding="utf-8")
    for name, pattern in FOLDERS.items():
        for stale in (folder / name).glob("*"):
            if re.fullmatch(pattern, stale.name):
                stale.unlink()


def _written(folder: Path) -> set[str]:
    if not (mark := folder / MARK_FILE).is_file():
        return set()
    return set(mark.read_text(encoding="utf-8", errors="replace").split() or FIRST_NAMES)
