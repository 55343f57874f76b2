"""Writes a recurrent layer as ONNX's own LSTM, GRU or RNN, for which the rivals have kernels."""

from collections.abc import Sequence
from typing import Any

from onnxscript import opset18 as op

# Where each of ONNX's gates is among PyTorch's.
GATE_ORDERS = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2], "rnn_tanh": [0], "rnn_relu": [0]}


def recurrent_layer(x: Any, start: Sequence[Any], weights: Sequence[Any], cell: str, has_biases: bool) -> list[Any]:
    order, directions, hidden = GATE_ORDERS[cell], start[0].shape[0], start[-1].shape[2]
    count = len(weights) // directions
    if count % 2:
        raise NotImplementedError("ONNX has no LSTM with a projection")

    def stacked(place: int) -> Any:
        rows = op.Constant(value_ints=[gate * hidden + unit for gate in order for unit in range(hidden)])
        return op.Concat(*(op.Unsqueeze(op.Gather(each, rows), [0]) for each in weights[place::count]), axis=0)

    operands = (x, stacked(0), stacked(1), op.Concat(stacked(2), stacked(3), axis=1) if has_biases else None, None)
    settings: dict[str, Any] = {"direction": "forward" if directions == 1 else "bidirectional", "hidden_size": hidden}
    if cell == "lstm":
        outputs, *ends = op.LSTM(*operands, *start, **settings)
    elif cell == "gru":
        outputs, *ends = op.GRU(*operands, *start, linear_before_reset=1, **settings)
    else:
        outputs, *ends = op.RNN(*operands, *start, activations=[cell[4:].title()] * directions, **settings)
    return [op.Reshape(op.Transpose(outputs, perm=[0, 2, 1, 3]), [0, 0, -1]), *ends]
