"""Writes a night to the files and the folder that the user asked for."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from sharkbench.report.files import claim_paths, write_report
from sharkbench.report.nights.data import to_night_csv, to_night_json
from sharkbench.report.nights.junit import to_junit
from sharkbench.report.nights.site import require_room, write_site
from sharkbench.report.nights.summary import to_summary
from sharkbench.suite.history.database import History, history_file
from sharkbench.suite.review import Review

# By its option: its name in the site's folder, and its writer.
FORMATS: dict[str, tuple[str, Callable[[list[Review]], str]]] = {
    "json": ("results.json", to_night_json),
    "csv": ("results.csv", to_night_csv),
    "markdown": ("summary.md", to_summary),
    "junit": ("junit.xml", to_junit),
}
DOWNLOADS = [file for file, _ in FORMATS.values()]


class NightFiles:
    """Takes its options out of `options`, and refuses a bad path before the run rather than after it."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._paths, output = claim_paths(options, FORMATS, [history_file()]), options.pop("output", None)
        self._with_private = options.pop("with_private", False)
        self.site = None if output is None else Path(output).expanduser()
        if self.site:
            require_room(self.site, DOWNLOADS)

    @property
    def is_site_alone(self) -> bool:
        return bool(self.site and not self._paths)

    def __bool__(self) -> bool:
        return bool(self._paths or self.site)

    def write(self, history: History, reviews: list[Review]) -> None:
        wanted = FORMATS if self.site and reviews else self._paths
        texts = {name: FORMATS[name][1](reviews) for name in wanted}
        for name, path in self._paths.items():
            write_report(name, path, texts[name])
        if self.site:
            downloads = {FORMATS[name][0]: text for name, text in texts.items()}
            write_site(self.site, history, reviews, downloads, with_private=self._with_private)
