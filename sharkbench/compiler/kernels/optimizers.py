"""The optimisers' arithmetic, for one vector or one element."""

from sharkbench.compiler.kernels.values import Vector
from sharkbench.ops import training


def updated_names(op: training.Sgd | training.AdamW) -> tuple[str, ...]:
    return ("weight", "exp_avg", "exp_avg_sq") if isinstance(op, training.AdamW) else ("weight",)


def updated(
    op: training.Sgd | training.AdamW, old: list[Vector], gradient: Vector, factors: list[Vector]
) -> list[Vector]:
    if isinstance(op, training.Sgd):
        return [old[0] - factors[0] * gradient]
    (weight, first, second), (kept, rate, correction) = old, factors
    first = first + (gradient - first) * (1 - op.beta1)
    second = second * op.beta2 + gradient * gradient * (1 - op.beta2)
    return [weight * kept - rate * first / (second.apply("math.sqrt") * correction + op.eps), first, second]
