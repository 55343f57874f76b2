"""The request, as one frozen value."""

import os
import re
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from pathlib import Path
from typing import Any

from sharkbench.core.axes import FORM, named_axes, parse_axes
from sharkbench.core.options import option, options_in, plain_flag, require_count, require_limits, texts, words_in
from sharkbench.core.precision import PRECISIONS
from sharkbench.core.recipe import REWRITES
from sharkbench.core.tasks import ALIASES
from sharkbench.core.training import ADAMW, GRADIENTS_ONLY, OPTIMIZERS
from sharkbench.errors import RequestError
from sharkbench.files import hash_value
from sharkbench.files.documents import Stored

TARGETS = ("cpu", "vulkan", "cuda", "rocm", "metal")
GPUS, NOT_CUDA = TARGETS[1:], tuple(name for name in TARGETS if name != "cuda")
CAPTURES = ("fx", "torchscript", "onnx")
MAX_TOKENS, MAX_PIXELS, MAX_LEARNING_RATE = 1_048_576, 16_384, 1000
GENERATING, ITEM = ("shape", "generation"), ("item", "private")
# Internal fields that are no part of an id.
UNHASHED = ("full_size", "ids")
# With --dynamic: the field of each range, and of the size in it that is timed.
RANGES = {"batch_range": "batch_size", "seq_range": "seq_len", "height_range": "height", "width_range": "width"}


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


def _npz_path(name: str, value: Any) -> str:
    if not isinstance(value, (str, os.PathLike)):
        raise RequestError(f"{name} is the path of an .npz file. Pass tensors as model=(module, inputs).")
    return os.fspath(value)


def _rate(name: str, value: Any) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 <= float(value) <= MAX_LEARNING_RATE:
        raise RequestError(f"{plain_flag(name)} must be a number from 0 to {MAX_LEARNING_RATE}, not {value!r}.")
    return float(value)


def _size(help: str, label: str, maximum: int, tags: tuple[str, ...]) -> Any:
    return option(None, help, "N", label=label, maximum=maximum, tags=tags)


def _sweep(help: str, label: str, maximum: int, tag: str = "shape") -> Any:
    return option(None, help, "N[,N...]", given_as=list[str], label=label, maximum=maximum, tags=(tag,))


def _span(limits: tuple[int, int] | None) -> str:
    return "{}:{}".format(*limits) if limits else ""


def _require_range(name: str, limits: tuple[int, int], timed: int | None) -> None:
    low, high = limits
    for end in limits:
        require_count(name, end, MAXIMA[name])
    if low > high:
        raise RequestError(f"{flag_for(name)} {low}:{high} runs backwards. Write it as {high}:{low}.")
    if timed and not low <= timed <= high:
        raise RequestError(f"{flag_for(name)} {timed} is outside its range, {low}:{high}. Widen the range.")


@dataclass(frozen=True)
class Case(Stored):
    """What to build. A task or a shape left as None is filled in from the model.

    With `full_size`, a length left as None becomes all that the model takes, in place of a benchmark's default. A Case
    that is filled in no longer has it. `ids` is set by `standing_for`: its own id, and that of the original.
    """

    model: str
    task: str | None = option(
        None,
        "Overrides the task that the model suggests, such as text-classification.",
        "TASK",
        tags=("filled",),
        parse=lambda _, name: ALIASES.get(name, name) if isinstance(name, str) else name,
    )
    mode: str = option("eval", "Inference, or a whole training step.", choices=("eval", "train"))
    optimizer: str = option(ADAMW.name, "For training; none gives the gradients alone.", choices=tuple(OPTIMIZERS))
    learning_rate: float | None = option(
        None, "For training. [default: 5e-5 for adamw, 1e-3 for sgd]", "RATE", given_as=float, parse=_rate
    )
    num_labels: int | None = option(None, "Allows a new, seeded head with this many labels.", "N", maximum=MAX_TOKENS)
    revision: str | None = option(None, "A branch, tag or commit on the Hub.", "REV", stage="source")
    weights: str = option("pretrained", "Random weights need only the config.", choices=("pretrained", "random"))
    layers: int | None = _size("Builds only so many layers. Needs --weights random.", "layers", 1024, ())
    trust_remote_code: bool = option(False, "Lets a checkpoint, a saved graph or a reproducer run its own code.")
    batch_size: int | None = _sweep("A list makes a sweep, and LOW:HIGH a dynamic range. [default: 1]", "batch", 65_536)
    seq_len: int | None = _sweep(
        "Tokens or samples; a list or a range, likewise. [default: 128; compile: up to the model's limit]",
        "length",
        MAX_TOKENS,
    )
    dynamic: bool = option(False, "One Artifact for a range of batch sizes and lengths.", tags=("reach",))
    height: int | None = _sweep(
        "Pixels; a list or a range, likewise. [default: the processor's]", "height", MAX_PIXELS, "image"
    )
    width: int | None = _sweep("As --height.", "width", MAX_PIXELS, "image")
    axes: tuple[str, ...] = option(
        (), "Lets any other axis vary. May be repeated.", FORM, flag="--axis", tags=("reach",), parse=parse_axes
    )
    prompt_len: int | None = _size(
        "For generation: the prompt's tokens. [default: 128; compile: all that fit]", "prompt", MAX_TOKENS, GENERATING
    )
    new_tokens: int | None = _size(
        "For generation: the tokens to make. [default: 128; compile: all that fit]",
        "new tokens",
        MAX_TOKENS,
        GENERATING,
    )
    num_beams: int | None = _size(
        "For generation: beam search. [default: 1, greedy; compile: the checkpoint's]", "beams", 64, GENERATING
    )
    inputs: str | None = option(
        None,
        "Your own inputs, keyed by name. They set the shapes.",
        "FILE.npz",
        stage="source",
        tags=("private",),
        parse=_npz_path,
    )
    text: tuple[str, ...] = option((), "A real text. May be repeated.", "TEXT", tags=ITEM, parse=texts)
    text_file: tuple[str, ...] = option((), "Real texts, one a line. May be repeated.", "FILE", tags=ITEM, parse=texts)
    image: tuple[str, ...] = option((), "A real image. May be repeated.", "FILE", tags=ITEM, parse=texts)
    audio: tuple[str, ...] = option((), "A real recording. May be repeated.", "FILE", tags=ITEM, parse=texts)
    int_type: str = option("int64", "Of the integer inputs.", choices=("int64", "int32"), tags=("type",))
    float_type: str = option("float32", "Of the float inputs.", choices=("float32", "float16"), tags=("type",))
    ip_adapter: str | None = option(
        None, "An IP-Adapter's weights, for a UNet.", "FILE", parse=lambda name, path: texts(name, path)[0]
    )
    precision: str = option("fp32", "The same for every engine.", choices=tuple(PRECISIONS), stage="lower")
    capture: str = option("fx", "How the graph is captured.", choices=CAPTURES, stage="lower")
    recipe: str = option(
        "tuned",
        "Our rewrites and kernels; IREE with our workarounds; or IREE as it ships.",
        choices=("tuned", "stock", "bare"),
        stage="lower",
    )
    disabled_rewrites: tuple[str, ...] = option(
        (),
        "Switches off rewrites of the tuned recipe.",
        "NAME[,NAME...]",
        flag="--disable-rewrite",
        stage="lower",
        parse=lambda _, names: tuple(sorted(set(map(str, words_in(names))))),
    )
    target: str = option(
        "cpu",
        "What to compile for. [default: cpu]",
        f"{'|'.join(TARGETS)}[:ARCH]",
        stage="compile",
        parse=lambda _, name: str(name).lower(),
    )
    iree_flags: tuple[str, ...] = option(
        (), "Passed on to iree-compile. May be repeated.", "FLAG", flag="--iree-flag", stage="compile", parse=texts
    )
    tf32: bool = option(False, "Lets engines on CUDA multiply fp32 as TF32.", stage="run")
    engine_options: tuple[str, ...] = option(
        (), "May be repeated. doctor --support lists them.", "ENGINE.KEY=VALUE", flag="--engine-option", stage="run"
    )
    batch_range: tuple[int, int] | None = option(None, flag="--batch-size", tags=("reach",))
    seq_range: tuple[int, int] | None = option(None, flag="--seq-len", tags=("reach",))
    height_range: tuple[int, int] | None = option(None, flag="--height", tags=("reach",))
    width_range: tuple[int, int] | None = option(None, flag="--width", tags=("reach",))
    # The room that `full_size` gives a generation beyond its timed sizes.
    max_prompt_len: int | None = option(None, tags=("reach", "room"))
    max_cache_len: int | None = option(None, tags=("reach", "room"))
    full_size: bool = False
    ids: tuple[str, str] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        require_limits(self)
        if not re.fullmatch(rf"({'|'.join(TARGETS)})(:[\w.+-]+)?", str(self.target), re.ASCII):
            raise RequestError(
                f"--target {self.target} is not supported. Use {', '.join(TARGETS)}, or one with an architecture, "
                "such as cuda:sm_80."
            )
        for name, timed in RANGES.items():
            if limits := getattr(self, name):
                _require_range(timed, limits, getattr(self, timed))
        named_axes(self.axes)
        if self.mode != "train" and (self.optimizer != ADAMW.name or self.learning_rate is not None):
            raise RequestError("--optimizer and --learning-rate are for training. Add --mode train, or drop them.")
        if self.optimizer == GRADIENTS_ONLY.name and self.learning_rate is not None:
            raise RequestError("--optimizer none updates no weights. Drop --learning-rate.")
        if self.layers and self.weights != "random":
            raise RequestError("--layers changes the model, so its weights no longer fit. Add --weights random.")
        sides = [RANGES[name] for name in IMAGE_RANGES if not getattr(self, name)]
        if self.inputs and (clashing := [name for name in (*ITEM_FIELDS, *sides) if getattr(self, name)]):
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
        pairs = (each.partition(".") for each in self.engine_options)
        return dict(setting.split("=") for owner, _, setting in pairs if owner == engine)

    @property
    def has_dynamic_sizes(self) -> bool:
        return self.dynamic or bool(self.axes)

    @property
    def has_image_size(self) -> bool:
        return any(getattr(self, name) for name in (*IMAGE_FIELDS, *IMAGE_RANGES))

    def fixed(self) -> "Case":
        """At its timed sizes alone."""
        return replace(self, dynamic=False, **dict.fromkeys(RANGES))  # type: ignore[arg-type]

    @property
    def shape_label(self) -> str:
        limits = {timed: getattr(self, name) for name, timed in RANGES.items()}
        sizes = [
            f"{own.label} " + " of ".join(filter(None, (str(getattr(self, name) or ""), _span(limits.get(name)))))
            for name, own in OPTIONS.items()
            if own.label and (getattr(self, name) or limits.get(name))
        ]
        return ", ".join([*sizes, *(f"{each.name} {_span(each.limits)}" for each in named_axes(self.axes))])

    @property
    def training_label(self) -> str:
        """Empty for inference."""
        how = "no optimiser" if self.optimizer == GRADIENTS_ONLY.name else self.optimizer
        return f"training with {how}" * (self.mode == "train")

    def changed_fields(self) -> dict[str, Any]:
        changed = (f.name for f in fields(self) if getattr(self, f.name) != f.default)
        return {name: getattr(self, name) for name in changed if name not in UNHASHED}


OPTIONS = options_in(Case)


def tagged(*tags: str) -> tuple[str, ...]:
    return tuple(name for name, own in OPTIONS.items() if set(tags) & set(own.tags))


def entering(*stages: str) -> tuple[str, ...]:
    return tuple(name for name, own in OPTIONS.items() if own.stage in stages)


MAXIMA = {name: own.maximum for name, own in OPTIONS.items() if own.maximum}
SHAPE_FIELDS, GENERATION_FIELDS, IMAGE_FIELDS, TYPE_FIELDS = map(tagged, ("shape", "generation", "image", "type"))
IMAGE_RANGES = tuple(name for name, timed in RANGES.items() if timed in IMAGE_FIELDS)
# Real inputs in place of generated ones, and all the user's data, of which only hashes may leave the machine.
ITEM_FIELDS, PRIVATE_FIELDS = tagged("item"), tagged("private")
PATH_FIELDS = tuple(name for name, own in OPTIONS.items() if (own.metavar or "").startswith("FILE"))
# What a build takes beyond its timed sizes, and all that inspecting a model may fill in.
REACH_FIELDS, FILLED_FIELDS = tagged("reach"), tagged("filled", "shape", "image", "reach")
# A Program serves any value of these.
LATE_FIELDS = ("model", *entering("compile", "run"))


def flag_for(name: str) -> str:
    return (name in OPTIONS and OPTIONS[name].flag) or plain_flag(name)


def refuse_options(case: Case, names: tuple[str, ...], kind: str, named: tuple[str, ...] = ()) -> None:
    if given := {flag_for(name): None for name in names if name in (*case.changed_fields(), *named)}:
        raise RequestError(f"{' and '.join(given)} cannot apply to {kind}. Leave that out.")
