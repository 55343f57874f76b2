"""What may be varied within the `tuned` recipe."""

from dataclasses import asdict, dataclass, field
from typing import Any

# Functions in frontend/rewrites/, in order: each prepares the patterns of those after it.
REWRITES = (
    "drop_copies",
    "find_fake_quantise",
    "pack_linear",
    "pack_each_step",
    "convolve_each_step",
    "pool_backward",
    "embedding_backward",
    "fuse_attention_backward",
    "fuse_cross_entropy",
    "spell_out_norms",
    "fold_batch_norm",
    "conv_as_matmul",
    "pool_channels_last",
    "fuse_layer_norm",
    "fuse_rms_norm",
    "fuse_group_norm",
    "fuse_attention",
    "fuse_rotary",
    "sink_permutes",
    "fuse_bias",
    "fold_scale",
    "fuse_residual",
    "fuse_activation",
    "fuse_pointwise",
    "drop_unread_rows",
    "keep_integer_weights",
    "slide_depthwise",
    "conv_as_winograd",
    "narrow_weights",
)


@dataclass(frozen=True)
class Tuning:
    """Departures from the defaults. `schedule` overrides fields of the CPU's Schedule."""

    disabled_rewrites: tuple[str, ...] = ()
    schedule: dict[str, int] = field(default_factory=dict)
    flags: tuple[str, ...] = ()

    def __str__(self) -> str:
        changes = [f"no {name}" for name in self.disabled_rewrites]
        changes += [f"{name}={value}" for name, value in self.schedule.items()]
        return ", ".join([*changes, *self.flags]) or "the defaults"

    def plus(self, change: "Tuning") -> "Tuning":
        disabled = tuple(dict.fromkeys(self.disabled_rewrites + change.disabled_rewrites))
        return Tuning(disabled, self.schedule | change.schedule, tuple(dict.fromkeys(self.flags + change.flags)))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Tuning":
        schedule = {name: int(value) for name, value in data["schedule"].items()}
        return cls(tuple(data["disabled_rewrites"]), schedule, tuple(data["flags"]))
