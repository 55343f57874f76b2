"""The request, as one frozen value."""

import os
import re
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from sharkbench.core import engine_options
from sharkbench.core.precision import PRECISIONS
from sharkbench.core.recipe import REWRITES
from sharkbench.core.support import CAPTURES, TARGETS
from sharkbench.errors import RequestError
from sharkbench.files import hash_value

CHOICES = {
    "weights": ("pretrained", "random"),
    "precision": tuple(PRECISIONS),
    "capture": CAPTURES,
    "recipe": ("tuned", "stock"),
    "int_type": ("int64", "int32"),
    "float_type": ("float32", "float16"),
}
MAXIMA = {
    "batch_size": 65_536,
    "seq_len": 1_048_576,
    "num_labels": 1_048_576,
    "prompt_len": 1_048_576,
    "new_tokens": 1_048_576,
    "num_beams": 64,
    "layers": 1024,
    "height": 16_384,
    "width": 16_384,
}
GENERATION_FIELDS = ("prompt_len", "new_tokens", "num_beams")
SHAPE_FIELDS = ("batch_size", "seq_len", *GENERATION_FIELDS)
IMAGE_FIELDS, TYPE_FIELDS = ("height", "width"), ("int_type", "float_type")
# Real inputs, in place of generated ones.
ITEM_FIELDS = ("text", "text_file", "image", "audio")
# With --dynamic: the field of each range, and of the size in it that is timed.
RANGES = {"batch_range": "batch_size", "seq_range": "seq_len"}
# The fields that hold several values, and the option that gives one.
REPEATED = {"iree_flags": "--iree-flag", "disabled_rewrites": "--disable-rewrite", "engine_options": "--engine-option"}
REPEATED |= {name: "--" + name.replace("_", "-") for name in ITEM_FIELDS}
# The user's own data, of which only hashes may leave the machine.
PRIVATE_FIELDS = ("inputs", *ITEM_FIELDS)
# Not options.
INTERNAL_FIELDS = ("full_size", "ids")
# Nor are these, but they tell builds apart: the room that `full_size` gives a generation beyond its timed sizes.
ROOM_FIELDS = ("max_prompt_len", "max_cache_len")


def flag_for(field_name: str) -> str:
    return REPEATED.get(field_name, "--" + RANGES.get(field_name, field_name).replace("_", "-"))


def only_given(options: dict[str, Any]) -> dict[str, Any]:
    """The command line passes None or False for an option that was left out."""
    return {name: value for name, value in options.items() if value is not None and value is not False}


def local_path(model: str) -> Path | None:
    """The file or the folder that MODEL names, if it is here."""
    path = Path(model.rpartition(":")[0] if ".py:" in model else model).expanduser()
    return path if model and os.path.exists(path) else None  # noqa: PTH110 (A name may be too long for a path.)


def is_hash(value: str) -> bool:
    return bool(re.fullmatch("sha256:[0-9a-f]{64}", value))


def _hashed(value: str) -> str:
    return value if is_hash(value) else f"sha256:{hash_value(value)}"


def require_count(name: str, value: object, maximum: int) -> None:
    if value is not None and (type(value) is not int or not 1 <= value <= maximum):
        raise RequestError(f"{flag_for(name)} must be a whole number from 1 to {maximum}, not {value!r}.")


def _require_range(name: str, limits: tuple[int, int], timed: int | None) -> None:
    low, high = limits
    for end in limits:
        require_count(name, end, MAXIMA[name])
    if low > high:
        raise RequestError(f"{flag_for(name)} {low}:{high} runs backwards. Write it as {high}:{low}.")
    if timed and not low <= timed <= high:
        raise RequestError(f"{flag_for(name)} {timed} is outside its range, {low}:{high}. Widen the range.")


@dataclass(frozen=True)
class Case:
    """What to build. A task or a shape left as None is filled in from the model.

    With `full_size`, a length left as None becomes all that the model takes, in place of a benchmark's default. A Case
    that is filled in no longer has it. `ids` is set by `standing_for`: its own id, and that of the original.
    """

    model: str
    task: str | None = None
    num_labels: int | None = None
    revision: str | None = None
    weights: str = "pretrained"
    layers: int | None = None
    trust_remote_code: bool = False
    batch_size: int | None = None
    seq_len: int | None = None
    prompt_len: int | None = None
    new_tokens: int | None = None
    num_beams: int | None = None
    inputs: str | None = None
    precision: str = "fp32"
    capture: str = "fx"
    target: str = "cpu"
    recipe: str = "tuned"
    iree_flags: tuple[str, ...] = ()
    disabled_rewrites: tuple[str, ...] = ()
    dynamic: bool = False
    batch_range: tuple[int, int] | None = None
    seq_range: tuple[int, int] | None = None
    tf32: bool = False
    engine_options: tuple[str, ...] = ()
    height: int | None = None
    width: int | None = None
    int_type: str = "int64"
    float_type: str = "float32"
    ip_adapter: str | None = None
    text: tuple[str, ...] = ()
    text_file: tuple[str, ...] = ()
    image: tuple[str, ...] = ()
    audio: tuple[str, ...] = ()
    max_prompt_len: int | None = None
    max_cache_len: int | None = None
    full_size: bool = False
    ids: tuple[str, str] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise RequestError(
                    f"{flag_for(name)} {getattr(self, name)} is not supported. Use {' or '.join(choices)}."
                )
        if not re.fullmatch(rf"({'|'.join(TARGETS)})(:[\w.+-]+)?", str(self.target), re.ASCII):
            raise RequestError(
                f"--target {self.target} is not supported. Use {', '.join(TARGETS)}, or one with an architecture, "
                "such as cuda:sm_80."
            )
        for name, timed in RANGES.items():
            if limits := getattr(self, name):
                _require_range(timed, limits, getattr(self, timed))
        for name, maximum in MAXIMA.items():
            require_count(name, getattr(self, name), maximum)
        if self.layers and self.weights != "random":
            raise RequestError("--layers changes the model, so its weights no longer fit. Add --weights random.")
        if self.inputs and (clashing := [name for name in (*ITEM_FIELDS, *IMAGE_FIELDS) if getattr(self, name)]):
            raise RequestError(f"--inputs sets the inputs and their shapes. Drop it, or drop {flag_for(clashing[0])}.")
        for flag in self.iree_flags:
            if not flag.startswith("--"):
                raise RequestError(f"{flag!r} is not a flag. Write it as --iree-flag=--NAME=VALUE.")
        if unknown := [name for name in self.disabled_rewrites if name not in REWRITES]:
            raise RequestError(f"There is no rewrite {unknown[0]!r}. Choose from: {', '.join(REWRITES)}.")

    @property
    def id(self) -> str:
        """Hashes only what is not at its default, so that a new field keeps old ids."""
        own = hash_value(self.changed_fields())[:12]
        return self.ids[1] if self.ids and self.ids[0] == own else own

    @property
    def private_values(self) -> list[str]:
        """The texts and paths that give it the user's own inputs."""
        return [self.inputs] if self.inputs else [value for _, values in self.items for value in values]

    @property
    def is_redacted(self) -> bool:
        return any(map(is_hash, self.private_values))

    def redacted(self) -> "Case":
        """With a hash in place of each text and path of the user's inputs. Its id stays the same."""
        if all(map(is_hash, self.private_values)):
            return self
        hashes: dict[str, Any] = {name: tuple(map(_hashed, values)) for name, values in self.items}
        return replace(self, inputs=self.inputs and _hashed(self.inputs), **hashes).standing_for(self)

    def standing_for(self, original: "Case") -> "Case":
        """With the id of `original`, for as long as no field changes."""
        own = replace(self, ids=None)
        return own if own.id == original.id else replace(own, ids=(own.id, original.id))

    @property
    def backend(self) -> str:
        """The target without its architecture."""
        return self.target.partition(":")[0]

    @property
    def items(self) -> list[tuple[str, tuple[str, ...]]]:
        return [(name, values) for name in ITEM_FIELDS if (values := getattr(self, name))]

    def options_of(self, engine: str) -> dict[str, str]:
        return engine_options.options_of(engine, self.engine_options)

    @property
    def shape_label(self) -> str:
        def within(size: int | None, limits: tuple[int, int] | None) -> object:
            return f"{size} of {limits[0]}:{limits[1]}" if size and limits else size

        sizes = {
            "layers": self.layers,
            "batch": within(self.batch_size, self.batch_range),
            "length": within(self.seq_len, self.seq_range),
            "height": self.height,
            "width": self.width,
            "prompt": self.prompt_len,
            "new tokens": self.new_tokens,
            "beams": self.num_beams,
        }
        return ", ".join(f"{name} {size}" for name, size in sizes.items() if size)

    def changed_fields(self) -> dict[str, Any]:
        changed = (f.name for f in fields(self) if getattr(self, f.name) != f.default)
        return {name: getattr(self, name) for name in changed if name not in INTERNAL_FIELDS}

    def to_json(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Case":
        known = {f.name: data[f.name] for f in fields(cls) if f.name in data}
        known.update({name: tuple(value) for name, value in known.items() if isinstance(value, list)})
        return cls(**known)


def refuse_options(case: Case, names: tuple[str, ...], kind: str, named: tuple[str, ...] = ()) -> None:
    if given := [flag_for(name) for name in names if name in (*case.changed_fields(), *named)]:
        raise RequestError(f"{' and '.join(given)} cannot apply to {kind}. Leave that out.")
