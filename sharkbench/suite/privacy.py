"""Redacts the user's texts and paths to hashes, for a history and its reports. The cache knows the originals."""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.core.case import PRIVATE_FIELDS, Case, flag_for, is_hash
from sharkbench.errors import RequestError
from sharkbench.processing.items import listed, read_texts
from sharkbench.store.cache import ORIGINAL, Cache
from sharkbench.suite.night import Night, Outcome, Planned

# A shorter text may be a word of any message, so it is looked for only between quotes.
MIN_UNQUOTED = 12
_QUOTED = re.compile(r"""(?<!\w)(['"])((?:\\.|(?!\1)[^\\\n])+)\1""")


def redacted_night(night: Night) -> Night:
    options = night.request.options
    hashes = {name: _each(options[name], _hash_of) for name in PRIVATE_FIELDS if options.get(name)}
    return night.updated(request=night.request.updated(options=options | hashes))


def redacted_planned(planned: Planned) -> Planned:
    if not _has_originals(planned.case):
        return planned
    flags, words = set(map(flag_for, PRIVATE_FIELDS)), shlex.split(planned.command)
    for index, word in enumerate(words):
        flag, equals, value = word.partition("=")
        if index and words[index - 1] in flags:
            words[index] = _hash_of(word)
        elif equals and flag in flags:
            words[index] = f"{flag}={_hash_of(value)}"
    return planned.updated(case=planned.case.redacted(), command=shlex.join(words))


def redacted_outcome(outcome: Outcome) -> Outcome:
    """Redacts its Case, and the messages and logs that may repeat a path or a text."""
    case, result, failure = outcome.planned.case, outcome.result, outcome.failure
    if not _has_originals(case):
        return outcome
    scrub = partial(_scrubbed, case=case)
    error, notes = result.error and scrub(result.error), list(map(scrub, result.notes))
    return outcome.updated(
        planned=redacted_planned(outcome.planned),
        result=replace(result, case=result.case.redacted(), error=error, notes=notes),
        failure=failure and failure.updated(error=scrub(failure.error), log=scrub(failure.log)),
        findings=[each.updated(text=scrub(each.text)) for each in outcome.findings],
        triage=[each.updated(text=scrub(each.text)) for each in outcome.triage],
    )


def remember_originals(cache: Cache, planned: list[Planned]) -> None:
    def remember(value: str) -> None:
        cache.get(ORIGINAL, {"hash": _hash_of(value)}, lambda _: {"value": value})

    for value in {value for each in planned for value in each.case.private_values}:
        remember(value)


def with_originals(cache: Cache, options: dict[str, Any]) -> dict[str, Any]:
    """Undoes the hashes, so that a report's command and a killed run's request work where they were made."""

    def original(name: str, value: str) -> str:
        def refuse(_: Path) -> None:
            raise RequestError(
                f"A history keeps only the hash of {flag_for(name)}, and this cache does not know {value}. "
                f"Give the model or the suite, with {flag_for(name)} and the other options of that run."
            )

        return cache.get(ORIGINAL, {"hash": value}, refuse).facts["value"] if is_hash(value) else value

    given = [name for name in PRIVATE_FIELDS if options.get(name)]
    return options | {name: _each(options[name], partial(original, name)) for name in given}


def original_case(cache: Cache, case: Case) -> Case:
    return Case.from_json(with_originals(cache, case.to_json()) | {"ids": None}) if case.is_redacted else case


def _has_originals(case: Case) -> bool:
    return not all(map(is_hash, case.private_values))


def _hash_of(value: str) -> str:
    return Case("", text=(value,)).redacted().text[0]


def _each(given: Any, change: Callable[[str], str]) -> Any:
    return change(given) if isinstance(given, str) else list(map(change, listed(given)))


def _scrubbed(message: str, case: Case) -> str:
    paths = [value for value in case.private_values if value not in case.text]
    forms = {form: path for path in paths for form in (path, os.path.expanduser(path))}  # noqa: PTH111
    forms |= {text: text for text in case.text if len(text) >= MIN_UNQUOTED}
    for form in sorted(forms, key=len, reverse=True):
        message = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", _hash_of(forms[form]), message)
    if not _QUOTED.search(message):
        return message
    texts = list(case.text)
    for file in case.text_file:
        with suppress(RequestError, OSError):
            texts += read_texts(file).values()

    def hidden(quoted: re.Match[str]) -> str:
        """A message quotes a text whole, or its start."""
        piece = quoted[2].removesuffix("...").removesuffix("…")
        spellings = ((text, each) for text in texts for each in (text, repr(text)[1:-1]))
        is_start = len(piece) >= MIN_UNQUOTED
        found = (text for text, each in spellings if each == piece or (is_start and each.startswith(piece)))
        return next(map(_hash_of, found), quoted[0])

    return _QUOTED.sub(hidden, message)
