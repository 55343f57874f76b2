"""Exports a model's own forward pass as one ONNX graph that both takes in a prompt and decodes."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.export import Dim

from sharkbench.builds.onnx.experts import sorting_route, spell_out_experts
from sharkbench.builds.onnx.export import write_onnx
from sharkbench.builds.onnx.step_fusions import fuse_step
from sharkbench.errors import StageError
from sharkbench.errors.stages import stage
from sharkbench.graphs.step_layout import ENCODER_FILE, STEP_FILE, Layout, present
from sharkbench.scenarios.generation.model.attention import Attention, cache_name
from sharkbench.scenarios.generation.model.probing import probe
from sharkbench.scenarios.generation.model.stepping import Method, encode, loops_over_experts, stand_in_for_encoded
from sharkbench.scenarios.generation.model.workload import GenerationWorkload
from sharkbench.workloads.export import export

PARTS = ("key", "value")
# Export takes a size of 0 or 1 for a fixed one.
EXAMPLE_TOKENS, EXAMPLE_PAST = 2, 3
Tensors = dict[str, Tensor]


def export_generation(folder: Path, workload: GenerationWorkload, variant: str) -> dict[str, Any]:
    with stage("capture"):
        exporter = _Exporter(workload, is_fused=variant == "fused")
    facts = {}
    if workload.generation.has_encoder:
        facts["encoder"] = write_onnx(folder / ENCODER_FILE, exporter.encoder, variant, *exporter.encoder_names())

    def finish(model: Any) -> dict[str, int]:
        spell_out_experts(model)
        return fuse_step(model, workload.generation) if variant == "fused" else {}

    # A step's fusions start from the standard ops of the plain graph.
    facts |= write_onnx(
        folder / STEP_FILE, exporter.step, variant.replace("fused", "plain"), *exporter.step_names(), finish
    )
    exporter.layout.save(folder)
    return facts


class _Exporter:
    def __init__(self, workload: GenerationWorkload, is_fused: bool) -> None:
        self._workload, self._model, self._is_fused = workload, workload.model, is_fused
        self._generation = generation = workload.generation
        found = probe(workload)
        if found.states or any(map(loops_over_experts, self._model.modules())):
            cause = "This model loops over its tokens or experts, so no one ONNX graph takes a prompt of any length."
            raise StageError("capture", f"{cause} Use --engines iree,torch.", lasting=True)
        self._stepper, calls = found.stepper, found.calls
        own, crosses = (
            {cache_name(call, part): getattr(call, part) for call in calls if call.is_cross == wanted for part in PARTS}
            for wanted in (False, True)
        )
        caches = {name: [tensor.shape[1], tensor.shape[3]] for name, tensor in own.items()}
        self.layout = Layout(generation, caches, list(crosses), shares_buffers=is_fused)

        rows, tokens = generation.rows, 1 if crosses else EXAMPLE_TOKENS
        # The axes that vary. A prompt is taken in once, and decoded in a row for each beam.
        by_row = [0] if generation.num_beams > 1 and not crosses else []
        by_token = by_row if crosses else [*by_row, 1]

        def integers(*shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
            return torch.zeros(shape, dtype=dtype)

        self._inputs = {
            "input_ids": (integers(rows, tokens), by_token),
            "positions": (integers(rows, tokens), by_token),
            "last": (integers(rows), by_row),
            "seen": (integers(rows, EXAMPLE_PAST + tokens), [*by_row, 1]),
            "latest": (integers(rows, dtype=torch.int32), by_row),
            "total": (integers(1, dtype=torch.int32), []),
        }
        for name, (heads, features) in caches.items():
            self._inputs[name] = torch.zeros(rows, heads, EXAMPLE_PAST, features), [*by_row, 2]
        self._varies = bool(workload.other_widths)  # The length of the encoder's text.
        for name, tensor in crosses.items():
            self._inputs[name] = torch.zeros(generation.batch_size, *tensor.shape[1:]), [2] * self._varies
        for mask in workload.specs[1:] if crosses else ():
            self._inputs[mask.name] = integers(*mask.shape), [1] * self._varies

    def encoder_names(self) -> tuple[list[str], list[str]]:
        return [spec.name for spec in self._workload.specs], self.layout.crosses

    def step_names(self) -> tuple[list[str], list[str]]:
        return list(self._inputs), ["logits", *map(present, self.layout.caches)]

    def encoder(self) -> Any:
        def crosses(*inputs: Tensor) -> tuple[Tensor, ...]:
            found: list[Tensor] = []

            def note(call: Attention) -> Tensor:
                found.extend([call.key.contiguous(), call.value.contiguous()] if call.is_cross else [])
                return call.query.transpose(1, 2)

            zeros = torch.zeros(len(inputs[0]), 1, dtype=torch.int64)
            encoded = encode(self._model, dict(zip(self.encoder_names()[0], inputs, strict=True)))
            self._stepper.step(zeros, zeros, note, encoded=encoded)
            return tuple(found)

        examples = tuple(torch.from_numpy(self._workload.samples[0][0][name]) for name in self.encoder_names()[0])
        dynamic = (({1: Dim.AUTO},) * len(examples),) if self._varies else None
        return export(Method(self._model, crosses), examples, dynamic)

    def step(self) -> Any:
        examples, dynamic = zip(*self._inputs.values(), strict=True)
        # How the sizes depend on each other is left for export to find.
        dynamic = tuple(dict.fromkeys(axes, Dim.AUTO) for axes in dynamic)
        return export(Method(self._model, self._step), examples, (dynamic,))

    def _step(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self._inputs, inputs, strict=True))
        presents: Tensors = {}

        def attend(call: Attention) -> Tensor:
            names = [cache_name(call, part) for part in PARTS]
            key, value = (given[name] for name in names)
            if call.is_cross:
                return _cross(call, given, key, value, self._is_fused)
            result, *longer = (_group_query if self._is_fused else _appending)(call, given, key, value)
            presents.update(zip(names, longer, strict=True))
            return result

        def last(hidden: Tensor) -> Tensor:
            return hidden.gather(1, given["last"][:, None, None].expand(-1, 1, hidden.shape[2]))[:, 0]

        ids = given["input_ids"]
        encoded = stand_in_for_encoded(self._model, len(ids)) if self.layout.crosses else None
        logits = self._stepper.step(ids, given["positions"], attend, sorting_route, encoded, last)
        return logits, *(presents[name] for name in self.layout.caches)


def _joined_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def _group_query(call: Attention, given: Tensors, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
    query, heads = _joined_heads(call.query), call.query.shape[1]
    bias = call.bias(given["seen"].shape[1]).expand(-1, -1, query.shape[1], -1) if call.bias else None
    operands = [query, _joined_heads(call.key), _joined_heads(call.value), key, value, given["latest"], given["total"]]
    optional = [None, None, None, bias, call.sinks]  # After the three of its own rotary embedding.
    while optional and optional[-1] is None:
        optional.pop()
    settings = {"num_heads": heads, "kv_num_heads": key.shape[1], "scale": call.scale, "softcap": call.softcap}
    result, *caches = torch.onnx.ops.symbolic_multi_out(
        "com.microsoft::GroupQueryAttention",
        operands + optional,
        {**settings, "local_window_size": call.window or -1},
        dtypes=[torch.float32] * 3,
        shapes=[query.shape, key.shape, value.shape],
        version=1,
    )
    return result.unflatten(2, (heads, -1)), *caches


def _appending(call: Attention, given: Tensors, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
    key, value = torch.cat([key, call.key], 2), torch.cat([value, call.value], 2)
    # A padding token sees the other padding, so that no row of scores is empty.
    positions, seen = given["positions"][:, None, :, None], given["seen"][:, None, None]
    is_seen = (seen <= positions) & ((seen >= 0) | (positions < 0))
    mask = torch.where(is_seen & (positions - seen < call.window) if call.window else is_seen, 0.0, -torch.inf)
    if call.bias:  # It goes by position, and padding may lie between the keys.
        bias = call.bias(seen.shape[3]).expand(seen.shape[0], -1, -1, -1)
        mask = mask + bias.gather(3, seen.clamp(min=0).expand_as(bias))
    sharing = call.query.shape[1] // key.shape[1]
    if not call.softcap and call.sinks is None:
        result = F.scaled_dot_product_attention(call.query, key, value, mask, scale=call.scale, enable_gqa=sharing > 1)
        return result.transpose(1, 2), key, value
    scores = call.query @ key.repeat_interleave(sharing, 1).mT * call.scale
    scores = ((scores / call.softcap).tanh() * call.softcap if call.softcap else scores) + mask
    if call.sinks is None:
        weights = scores.softmax(3)
    else:
        weights = torch.cat([scores, call.sinks[:, None, None].expand(*scores.shape[:3], 1)], 3).softmax(3)[..., :-1]
    return (weights @ value.repeat_interleave(sharing, 1)).transpose(1, 2), key, value


def _cross(call: Attention, given: Tensors, key: Tensor, value: Tensor, is_fused: bool) -> Tensor:
    """A prompt's beams share its keys, as the queries of one sequence."""
    rows, heads, _, depth = call.query.shape
    query = call.query.reshape(len(key), -1, heads, depth)
    mask = given.get("attention_mask")
    if not is_fused:
        mask = None if mask is None else mask[:, None, None].bool().expand(-1, 1, query.shape[1], -1)
        result = F.scaled_dot_product_attention(query.transpose(1, 2), key, value, mask, scale=call.scale)
        return result.transpose(1, 2).reshape(rows, 1, heads, -1)
    return torch.onnx.ops.symbolic(
        "com.microsoft::MultiHeadAttention",
        [query.flatten(2), key, value, *([] if mask is None else [None, mask.int()])],
        {"num_heads": heads, "scale": call.scale},
        dtype=torch.float32,
        shape=query.flatten(2).shape,
        version=1,
    ).reshape(rows, 1, heads, -1)
