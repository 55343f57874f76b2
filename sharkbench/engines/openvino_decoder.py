"""OpenVINO one step at a time. The cache becomes the model's own state, so it is never copied in or out."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.signature import Arrays
from sharkbench.engines.openvino_import import openvino
from sharkbench.graphs.step_layout import ENCODER_FILE, STEP_FILE, Layout, Positions, present
from sharkbench.scenarios.generation.decoding.decoder import encoder_inputs

SOURCES = "beam_idx"


class OpenVinoDecoder:
    def __init__(self, folder: Path, compile_model: Callable[[Any], Any]) -> None:
        self._layout = layout = Layout.open(folder)
        self.generation, self._positions = layout.generation, Positions(layout.generation)
        self._encoder = compile_model(folder / ENCODER_FILE).create_infer_request() if layout.crosses else None
        self._request = compile_model(_stateful(folder / STEP_FILE, layout)).create_infer_request()
        self._wanted = {name for port in self._request.model_inputs for name in port.get_names()}

    def prefill(self, prompt: Arrays) -> np.ndarray:
        inputs = self._positions.first(prompt)
        if self._encoder:
            width = self._encoder.model_inputs[0].partial_shape[1]
            encoded = encoder_inputs(prompt, width.get_length() if width.is_static else None)
            self._encoder.infer(encoded, share_inputs=True, share_outputs=True)
            for name in self._layout.crosses:
                self._request.set_tensor(name, self._encoder.get_tensor(name))
            if "attention_mask" in encoded:
                inputs["attention_mask"] = encoded["attention_mask"]
        rows = len(inputs["input_ids"])
        self._request.reset_state()
        self._sources = np.arange(rows)
        logits = self._step(inputs)
        self._positions.spread()
        self._sources = np.arange(rows).repeat(self.generation.rows // rows)
        return logits[:: rows // self.generation.batch_size]

    def decode(self, tokens: np.ndarray) -> np.ndarray:
        logits = self._step(self._positions.next(tokens))
        self._sources = np.arange(len(tokens))
        return logits

    def reorder(self, sources: np.ndarray) -> None:
        self._sources = self._sources[sources]

    def _step(self, inputs: Arrays) -> np.ndarray:
        given = {name: array for name, array in inputs.items() if name in self._wanted}
        return self._request.infer({**given, SOURCES: self._sources.astype(np.int32)})["logits"]


def _stateful(path: Path, layout: Layout) -> Any:
    ops, model = openvino.opset13, openvino.Core().read_model(path)
    sources = ops.parameter([-1], np.int32, name=SOURCES)
    sources.output(0).set_names({SOURCES})
    rows = ops.shape_of(sources)
    sinks, pasts = [], {name: model.input(name) for name in layout.caches}
    for name, (heads, features) in layout.caches.items():
        info = openvino.op.util.VariableInfo()
        info.data_shape, info.data_type = openvino.PartialShape([-1, heads, -1, features]), openvino.Type.f32
        info.variable_id = name
        variable = openvino.op.util.Variable(info)
        empty = ops.broadcast(np.float32(0), ops.concat([rows, np.array([heads, 0, features], np.int64)], 0))
        past = ops.gather(ops.read_value(empty, variable), sources, np.int64(0))
        for reader in pasts[name].get_target_inputs():
            reader.replace_source_output(past.output(0))
        sinks.append(ops.assign(model.output(present(name)).get_node().input_value(0).get_node(), variable))
    parameters = [port.get_node() for port in model.inputs if not port.get_names() & pasts.keys()]
    return openvino.Model([model.output("logits").get_node()], sinks, [*parameters, sources])
