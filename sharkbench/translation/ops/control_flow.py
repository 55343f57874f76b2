"""If, Loop and Scan."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sharkbench.translation.regions import MAX_UNROLLED, either, repeat_while, scan
from sharkbench.translation.table import op
from sharkbench.translation.values import Constant, Untranslatable, Value, as_sizes, as_tensor, is_all

# A loop that builds a sequence, or a tensor that grows, must be written out.
MAX_WRITTEN_OUT = 1024
TRUE = Constant.of(True)


@op("If")
def branch(condition: Value, *, then_branch: Any, else_branch: Any) -> tuple[Any, ...]:
    if isinstance(condition, Constant):
        return tuple((then_branch if condition.items[0] else else_branch)())
    return tuple(either(as_tensor(condition), then_branch, else_branch))


@op("Loop")
def loop(limit: Value, condition: Value, *first: Value, body: Any) -> tuple[Any, ...]:
    """Without a condition, the body's is ignored."""
    is_counted = condition is None or (is_all(condition, True) and _keeps_going(body))
    if is_counted and isinstance(limit, Constant) and 0 < limit.items[0] <= _most_written_out(body, first):
        return _written_out(body, limit.items[0], list(first))
    count, has_rows = len(first), len(body.graph.outputs) > len(first) + 1
    if is_counted and has_rows:
        (rounds,) = as_sizes(limit)
    else:
        _, done, *last = _until_done(body, limit, TRUE if is_counted else condition, first, is_counted)
        if not has_rows:
            return tuple(last)
        (rounds,) = as_sizes(done)  # The rows need room, so the loop runs again now that its length is known.
    return tuple(
        scan(lambda own, *values: own(values[count], TRUE, *values[:count])[1:], body, first, [torch.arange(rounds)])
    )


def _keeps_going(body: Any) -> bool:
    value = body.graph.outputs[0]
    while (node := value.producer()) and node.op_type in ("Identity", "Cast"):
        value = node.inputs[0]
    return value is body.graph.inputs[1] or (value.is_initializer() and bool(np.all(value.const_value.numpy())))


def _most_written_out(body: Any, first: tuple[Any, ...]) -> int:
    """A body that slices by the round's number, or joins to a value, has other shapes in each round."""
    reshapes = any(node.op_type in ("Slice", "Concat") for node in body.graph.all_nodes())
    return (
        MAX_WRITTEN_OUT if reshapes or any(each is None or isinstance(each, list) for each in first) else MAX_UNROLLED
    )


def _written_out(body: Any, rounds: int, values: list[Any]) -> tuple[Any, ...]:
    rows, count = [], len(values)
    for number in range(rounds):
        _, *results = body(Constant.of(number, np.int64), TRUE, *values)
        values = results[:count]
        rows.append(map(as_tensor, results[count:]))
    return *values, *map(torch.stack, zip(*rows, strict=True))


def _until_done(body: Any, limit: Value, condition: Value, first: tuple[Any, ...], is_counted: bool) -> list[Any]:
    def allowed(goes_on: Value, number: Tensor, most: Value) -> Tensor:
        goes_on = as_tensor(TRUE if is_counted else goes_on).reshape(())
        return goes_on if most is None else goes_on & (number < as_tensor(most).reshape(()))

    def step(captured: Any, _: Tensor, number: Tensor, *values: Tensor) -> list[Any]:
        goes_on, *results = captured[0](number, TRUE, *values)
        return [allowed(goes_on, number + 1, captured[1]), number + 1, *results[: len(values)]]

    zero = torch.zeros((), dtype=torch.int64)
    return repeat_while(step, [body, limit], [allowed(condition, zero, limit), zero, *first])


@op("Scan", since=9)
def scan_rows(
    *inputs: Tensor,
    body: Any,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
) -> tuple[Any, ...]:
    count, zeros = len(inputs) - num_scan_inputs, [0] * (len(inputs) + len(body.graph.outputs))
    given = zip(inputs[count:], scan_input_axes or zeros, scan_input_directions or zeros, strict=False)
    xs = [(each.flip(axis) if is_reversed else each).movedim(axis, 0) for each, axis, is_reversed in given]
    results = scan(lambda own, *values: own(*values), body, inputs[:count], xs)
    rows = zip(results[count:], scan_output_axes or zeros, scan_output_directions or zeros, strict=False)
    return *results[:count], *(
        (each.flip(0) if is_reversed else each).movedim(0, axis) for each, axis, is_reversed in rows
    )


@op("Scan")
def scan_batches(
    lengths: Value, *inputs: Tensor, body: Any, num_scan_inputs: int, directions: list[int] | None = None
) -> tuple[Tensor, ...]:
    if lengths is not None:
        raise Untranslatable("has lengths, as only opset 8 allows. Save the model for a later one")
    settings = {"body": body, "num_scan_inputs": num_scan_inputs, "scan_input_directions": directions}
    rows = [map(as_tensor, scan_rows(*row, **settings)) for row in zip(*map(torch.unbind, inputs), strict=True)]
    return tuple(map(torch.stack, zip(*rows, strict=True)))
