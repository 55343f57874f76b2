"""Loads a checkpoint with Transformers, in a worker."""

import copy
import inspect
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from sharkbench.core.case import Case
from sharkbench.errors import RequestError
from sharkbench.inputs import SEED
from sharkbench.ops.planes import GROUP
from sharkbench.processing.resolved import Resolved
from sharkbench.sources.base import Inspection
from sharkbench.sources.checkpoint.adapter import Adapter
from sharkbench.sources.checkpoint.depth import set_layers
from sharkbench.sources.checkpoint.spec import read_spec
from sharkbench.sources.quantised.formats import notes_on
from sharkbench.sources.quantised.weights import from_pretrained
from sharkbench.sources.random_weights import calibrate_batch_norms, round_as_saved
from sharkbench.tasks.footprint import Footprint, fp32_bytes
from sharkbench.tasks.parts import probe_inputs
from sharkbench.tasks.refusing import refusing
from sharkbench.tasks.shapes import length_limit
from sharkbench.tasks.spec import ModelSpec
from sharkbench.text import some_of
from sharkbench.workloads.base import AnyWorkload
from sharkbench.workloads.calibration import SENSITIVITY_TOKENS
from sharkbench.workloads.streaming.mode import is_streamable

# Many checkpoints leave out what only training reads.
TRAINING_ONLY = ("masked_spec_embed", "num_batches_tracked")
EXPERTS_USED = 8


def inspect_checkpoint(folder: Path, adapter_folder: Path | None, case: Case) -> Inspection:
    with refusing(case, "Transformers"):
        spec, adapter = read_spec(folder, adapter_folder, case)
        meta_model = spec.meta_model()
        limit = length_limit(meta_model, spec.config)
    case = spec.fill_shapes(replace(case, task=spec.task.name), limit)
    imports = [spec.cls.__module__] if spec.cls.__module__.startswith("transformers.") else []
    footprint = _with_weights(spec.footprint(case), spec, fp32_bytes(meta_model))
    footprint = _with_matrices(footprint, meta_model, case)
    return Inspection(
        case, imports + (["peft"] if adapter else []), footprint=footprint, processing=dict(spec.context.processing)
    )


def load_checkpoint(
    folder: Path, adapter_folder: Path | None, case: Case, loading: Callable[[Any], Any] = nullcontext
) -> AnyWorkload:
    """The weights are made inside `loading`, which is told the type that random ones are rounded to."""
    refusal = Resolved.open(folder).refusal
    notes = [f"It takes token ids, and no texts. {refusal}"] if refusal else []
    with refusing(case, "Transformers"):
        spec, adapter = read_spec(folder, adapter_folder, case)
        torch.manual_seed(SEED)  # For a new head, or for all weights.
        if case.weights == "random":
            with loading(saved_type := spec.config.dtype):
                model = spec.cls._from_config(spec.config, dtype=torch.float32)
                round_as_saved(model, saved_type, _is_mxfp4(spec.config))
            calibrate_batch_norms(model, spec.parts, case)
            notes.append("The weights are random" + (f", and --layers is {case.layers}." if case.layers else "."))
        else:
            with loading(None):
                model = _with_saved_weights(spec, adapter, case, notes)
            notes += notes_on(folder)
        if adapter:
            short = case if spec.parts[0].takes_waveform else replace(case, seq_len=min(case.seq_len or 8, 8))
            frozen = {name for name, each in model.named_parameters() if not each.requires_grad}
            model = adapter.merge_into(model, probe_inputs(spec.parts, short, 1))
            for name, each in model.named_parameters():  # PEFT freezes them all.
                each.requires_grad_(name not in frozen)
            spec = replace(spec, config=model.config)
            notes.append("The adapter is merged into its base model.")
    return spec.workload(model, case, notes)


def _with_weights(footprint: Footprint, spec: ModelSpec, weight_bytes: int) -> Footprint:
    count = getattr(spec.config.get_text_config(), "num_hidden_layers", None)
    layers, layer_bytes = max(count, 1) if isinstance(count, int) else 1, 0
    with suppress(Exception):  # Not every model can be made shallower. Then that is not offered.
        set_layers(shallow := copy.deepcopy(spec.config), 1)
        layer_bytes = (weight_bytes - fp32_bytes(replace(spec, config=shallow).meta_model())) // (layers - 1)
    return replace(footprint, weight_bytes=weight_bytes, layer_bytes=layer_bytes, layers=layers)


def _with_matrices(footprint: Footprint, model: Any, case: Case) -> Footprint:
    matrices = [each for each in model.parameters() if is_streamable(each) and each.shape[-1] % GROUP == 0]
    # A token passes through only a few of a layer's experts.
    widths = sum(sum(each.shape[-2:]) * min(each.shape[:-2].numel(), EXPERTS_USED) for each in matrices)
    tokens = (case.batch_size or 1) * case.seq_len if case.seq_len else SENSITIVITY_TOKENS
    return replace(
        footprint,
        matrix_share=4 * sum(each.numel() for each in matrices) / max(footprint.weight_bytes, 1),
        largest_bytes=4 * max((each.numel() for each in matrices), default=0),
        activation_bytes=4 * tokens * widths,
    )


def _is_mxfp4(config: Any) -> bool:
    return (getattr(config, "quantization_config", None) or {}).get("quant_method") == "mxfp4"


def _with_saved_weights(spec: ModelSpec, adapter: Adapter | None, case: Case, notes: list[str]) -> Any:
    def load(**options: Any) -> tuple[Any, list[str]]:
        if _is_mxfp4(spec.config):  # Its own kernels come from the Hub. Every value is exact in bf16.
            options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
        model, report = from_pretrained(
            spec,
            dtype=torch.float32,
            weights_only=True,
            ignore_mismatched_sizes=True,  # They are reported below, with the missing ones.
            **options,
        )
        absent = {*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])}
        absent = {key for key in absent if key.rpartition(".")[2] not in TRAINING_ONLY}
        return model.float(), sorted(key for key in absent if not (adapter and adapter.supplies(key)))

    model, missing = load()
    has_optional_pooler = "add_pooling_layer" in inspect.signature(spec.cls.__init__).parameters
    if missing and has_optional_pooler and all(key.startswith("pooler.") for key in missing):
        notes.append("The checkpoint has no pooler, so there is no pooler_output.")
        model, missing = load(add_pooling_layer=False)
    if not missing:
        return model
    body = f"{model.base_model_prefix}."
    timm_head = f"{body}{(getattr(spec.config, 'pretrained_cfg', None) or {}).get('classifier')}."
    only_head = bool(spec.task.head) and all(
        not key.startswith(body) or ".pooler." in key or key.startswith(timm_head) for key in missing
    )
    if only_head and case.num_labels:
        notes.append(f"The head is new, seeded and untrained: {', '.join(missing)}.")
        return model
    listed = some_of(missing, 5)
    if adapter and only_head and adapter.head_size():
        fix = "Training made those at random, and the adapter did not save them. Add them to its modules_to_save."
    elif only_head and spec.task.has_labels:
        fix = "For a new, seeded head add --num-labels 2 (or as many as you need)."
    else:
        fix = "Check --task and that the files belong together, or use --weights random."
    raise RequestError(
        f"{case.model} has no weights of the right shape for {listed}, which {spec.task.name} needs. {fix}"
    )
