"""Reads a catalog file. A mistake is reported by its file, its key and its fix."""

import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sharkbench.catalog import schema
from sharkbench.errors import RequestError
from sharkbench.processing.items import encoding_of

MAX_BYTES, MAX_MISTAKES_SHOWN = 16 << 20, 10
# By the last key of the way to it.
SECTIONS: dict[str, type[schema.Section]] = {
    "models": schema.CatalogEntry,
    "suites": schema.Suite,
    "expected_failures": schema.ExpectedFailure,
    "shapes": schema.Shapes,
}
FIXES = {
    "string_type": "Write it as text, in quotes",
    "int_type": "Write it as a whole number, without quotes",
    "list_type": "Write it as a list, in square brackets",
    "dict_type": "Write it as a table, such as { key = 1 }",
    "model_type": "Write it as a table, such as { key = 1 }",
    "invalid-json-value": "Write it as a number, as text, or as true or false",
}


def read_catalog_file(path: Path) -> schema.CatalogFile:
    data = _parsed(path)
    if type(version := data.get("format_version")) is int and version > schema.FORMAT_VERSION:
        raise mistake(path, "format_version", f"this sharkbench reads up to {schema.FORMAT_VERSION}. Upgrade it")
    try:
        content = schema.CatalogFile.model_validate(data)
    except ValidationError as error:
        faults = error.errors()
        # A misspelt key is also a missing one, and the spelling is the cause.
        faults.sort(key=lambda fault: fault["type"] == "missing")
        lines = [str(mistake(path, _key(data, each["loc"]), _advice(each))) for each in faults[:MAX_MISTAKES_SHOWN]]
        raise RequestError("\n".join(lines)) from None
    for section in (*content.models, *content.suites.values()):
        section._file = path
    return content


def mistake(path: Path, key: str, advice: str) -> RequestError:
    return RequestError(f"{path}: {key}: {advice.rstrip('.')}.")


def text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise RequestError(f"{path} is larger than {MAX_BYTES >> 20} MiB. Split it into several files.")
        text = content.decode(encoding_of(content)).lstrip("\ufeff")
        return text.replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise RequestError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeError as error:
        raise RequestError(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from error


def _parsed(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text_of(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise RequestError(
            f"{path} is not TOML: {error}. Text goes in straight quotes, and each model starts with [[models]]."
        ) from error


def _key(data: Any, place: tuple[int | str, ...]) -> str:
    """Such as `models[2].shapes (owner/name)`, counted from 1."""
    key = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in place if step != "[key]")
    entry = data["models"][place[1]] if place[0] == "models" and place[1:] else None
    has_id = isinstance(entry, dict) and isinstance(entry.get("id"), str)
    return key[1:] + (f" ({entry['id']})" if entry and has_id else "")


def _advice(fault: Any) -> str:
    kind, (*way, last) = fault["type"], fault["loc"]
    if kind == "extra_forbidden":
        section = SECTIONS["shapes" if way[2:] else way[0]] if way else schema.CatalogFile
        if section is schema.CatalogEntry and last in schema.Shapes.model_fields:
            return f"it is a shape. Write shapes = {{ {last} = ... }}"
        if not way and last in schema.CatalogEntry.model_fields:
            return "it belongs to a model. Write [[models]] above it"
        known = list(section.model_fields)
        return f"there is no such key. Use {' or '.join(get_close_matches(last, known, 1) or known)}"
    if kind == "missing":
        return "it is missing. Add it"
    if kind == "value_error":
        return str(fault["ctx"]["error"])
    if kind == "list_type" and not way:
        return f"it is no list. Start each of them with [[{last}]], in double brackets"
    fix = FIXES.get(kind) or fault["msg"].replace("Input should be", "Make it")
    return f"{repr(fault['input'])[:60]} does not fit. {fix}"
