"""The prologue of the kernels that take a rotary embedding with their queries or keys."""

from collections.abc import Iterator

from sharkbench.compiler.kernels.cpu.layer_norm import inverse_rms
from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.values import Index, Vector
from sharkbench.ops import schemas


def head_of(
    emit: Emitter, op: object, name: str, at: Index, token: Index, features: int
) -> Iterator[tuple[int, Vector, int]]:
    """Pieces of the head that lies `at`, rotated if the op says so: each one's first feature, values and length."""
    rotary = op if isinstance(op, schemas.Rotary) else None
    norm = inverse_rms(emit, emit[name], at, features, rotary.eps) if rotary and rotary.eps else None
    half = rotary.cos[2] // 2 if rotary else 0

    def load(feature: int, count: int) -> Vector:
        value = emit[name].load(at + feature, count)
        value = value * norm if norm else value
        return value * emit["gain"].load(feature, count) if rotary and rotary.gain else value

    for feature in range(0, half, emit.lanes):
        count = half - feature
        first, second = load(feature, count), load(half + feature, count)
        for place, own, peer in ((feature, first, -second), (half + feature, second, first)):
            cos, sin = (emit[each].load(token * (2 * half) + place, count) for each in ("cos", "sin"))
            yield place, own * cos + peer * sin, count
    for feature in range(2 * half, features, emit.lanes):
        yield feature, load(feature, features - feature), features - feature
