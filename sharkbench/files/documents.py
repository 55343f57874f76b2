"""The versioned JSON documents that describe everything we store. Not pydantic's, which an Artifact runs without."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, Self, TypeVar, get_args, get_origin, get_type_hints

from sharkbench.errors import RequestError, summarise

T = TypeVar("T")
MAX_DOCUMENT_BYTES = 64 << 20
_hints: Any = cache(get_type_hints)


class Stored:
    """A dataclass that is kept as JSON. A field that the JSON lacks has its default, and an unknown one is ignored."""

    def to_json(self: Any) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(**{name: _parsed(kind, data[name]) for name, kind in _hints(cls).items() if name in data})


def _parsed(kind: Any, value: Any) -> Any:
    container, parts = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if container is UnionType:
        return _parsed(parts[0], value)
    if container is dict:
        return {key: _parsed(parts[1], each) for key, each in value.items()}
    if container in (tuple, list):
        return container(_parsed(parts[0], each) for each in value)
    return kind.from_json(value) if isinstance(kind, type) and issubclass(kind, Stored) else value


def write_document(path: Path, version: int, content: dict[str, Any]) -> None:
    path.write_text(json.dumps({"format_version": version, **content}, indent=1) + "\n", encoding="utf-8")


def read_document(path: Path, version: int, parse: Callable[[dict[str, Any]], T]) -> T:
    """Reads a document of at most `version`."""
    try:
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise ValueError(f"it is larger than {MAX_DOCUMENT_BYTES >> 20} MiB")
        content = json.loads(path.read_bytes())
        if content["format_version"] > version:
            raise RequestError(
                f"{path} has format version {content['format_version']}, and this sharkbench reads up to "
                f"{version}. Upgrade sharkbench."
            )
        return parse(content)
    except RequestError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise RequestError(f"{path} cannot be read ({summarise(error)}). Copy or build it again.") from error
