"""Loads a checkpoint with Transformers, in a worker."""

import copy
import inspect
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
import transformers

from sharkbench.core.case import GENERATION_FIELDS, IMAGE_FIELDS, MAXIMA, TYPE_FIELDS, Case, flag_for, refuse_options
from sharkbench.core.signature import Arrays
from sharkbench.core.tasks import IMAGE, SENTENCE_EMBEDDING, TEXT
from sharkbench.errors import RequestError
from sharkbench.inputs import SEED
from sharkbench.inputs.generators import generate
from sharkbench.inputs.npz import read_inputs
from sharkbench.processing.resolved import Resolved
from sharkbench.scenarios.generation.model import prompts
from sharkbench.scenarios.generation.model.shapes import cache_bytes, fill_generation
from sharkbench.scenarios.generation.model.workload import Generative
from sharkbench.sources.base import Inspection
from sharkbench.sources.checkpoint import Checkpoint
from sharkbench.sources.depth import set_layers
from sharkbench.sources.plan import Plan, plan_for
from sharkbench.sources.random_weights import CALIBRATION_BATCH, calibrate_batch_norms, round_as_saved
from sharkbench.sources.refusing import refusing
from sharkbench.tasks import shapes
from sharkbench.tasks.embedding import SentenceEncoder, Tower
from sharkbench.tasks.entries import given_by_part, workload_from
from sharkbench.tasks.footprint import Footprint, bytes_of
from sharkbench.tasks.real_inputs import real_prompt
from sharkbench.text import some_of
from sharkbench.workloads.workload import Workload

# Many checkpoints leave out what only training reads.
TRAINING_ONLY = ("masked_spec_embed", "num_batches_tracked")


def inspect_checkpoint(checkpoint: Checkpoint, case: Case) -> Inspection:
    with refusing(case, "Transformers"):
        plan = plan_for(checkpoint, case)
        hollow = hollow_model(plan.cls, plan.config)
        limit = shapes.length_limit(hollow, plan.config)
    case, parts = replace(case, task=plan.task.name), plan.parts
    unused = ("ip_adapter", *IMAGE_FIELDS * (parts[-1].kind != IMAGE))
    if plan.task.generates:
        refuse_options(case, (*unused, *TYPE_FIELDS), f"the task {case.task}")
        given = _given_prompt(plan, case, limit or MAXIMA["prompt_len"])[0]
        case = fill_generation(case, plan.task, plan.config, limit, given)
        if given and not plan.adapter:  # An adapter may add tokens, so its ids are checked when it is loaded.
            prompts.given_prompt(prompts.prompt_specs(plan.config, plan.task, case), given)
    else:
        if search := [flag_for(name) for name in GENERATION_FIELDS if getattr(case, name)]:
            raise RequestError(f"{search[0]} is for generation, and the task is {case.task}. Leave it out.")
        refuse_options(case, unused, f"the task {case.task}")
        if case.task == SENTENCE_EMBEDDING and (refusal := plan.context.resolved.refusal):  # Its graph would pool.
            raise RequestError(f"{refusal} Token ids need --task feature-extraction.")
        given = read_inputs(case.inputs) if case.inputs else None
        case = shapes.fill_shapes(case, parts, limit, given, plan.context)
        for part, own in zip(parts, given_by_part(parts, given), strict=True):
            if not own:
                part.specs(case)
            elif not plan.adapter:
                part.conform(own, case)
    imports = [plan.cls.__module__] if plan.cls.__module__.startswith("transformers.") else []
    return Inspection(case, imports + (["peft"] if plan.adapter else []), footprint=_footprint(plan, hollow, case))


def load_checkpoint(checkpoint: Checkpoint, case: Case) -> Workload | Generative:
    refusal = Resolved.open(checkpoint.folder).refusal
    notes = [f"It takes token ids, and no texts. {refusal}"] if refusal else []
    with refusing(case, "Transformers"):
        plan = plan_for(checkpoint, case)
        torch.manual_seed(SEED)  # For a new head, or for all weights.
        if case.weights == "random":
            saved_type = plan.config.dtype
            model = plan.cls._from_config(plan.config, dtype=torch.float32)
            round_as_saved(model, saved_type, _is_mxfp4(plan.config))
            if plan.task.main_input == "pixel_values":
                calibrate_batch_norms(model, lambda: probe_inputs(plan, case, CALIBRATION_BATCH))
            notes.append("The weights are random" + (f", and --layers is {case.layers}." if case.layers else "."))
        else:
            model = _with_saved_weights(plan, case, notes)
        if plan.adapter:
            short = replace(case, seq_len=case.seq_len if plan.parts[0].hears_samples else min(case.seq_len or 8, 8))
            model = plan.adapter.merge_into(model, probe_inputs(plan, short, 1))
            plan = replace(plan, config=model.config)
            notes.append("The adapter is merged into its base model.")
    return workload_around(model, plan, case, notes)


def workload_around(model: Any, plan: Plan, case: Case, notes: list[str]) -> Workload | Generative:
    with refusing(case, "Transformers"):
        if plan.task.generates:
            given, more = _given_prompt(plan, case)
        else:
            modules = modules_of(model, plan, case)
    if plan.task.generates:
        return prompts.generative(model, plan.task, case, given, notes + more)
    return workload_from(plan.parts, modules, case, plan.context, notes)


def probe_inputs(plan: Plan, case: Case, batch_size: int) -> Arrays:
    case = replace(case, batch_size=batch_size, int_type="int64", float_type="float32")
    drawn = [generate(part.specs(case), part.request(case), "longest", SEED) for part in plan.parts]
    return {name: array for inputs in drawn for name, array in inputs.items()}


def _given_prompt(plan: Plan, case: Case, limit: int | None = None) -> tuple[Arrays | None, list[str]]:
    if case.items:
        main = prompts.prompt_specs(plan.config, plan.task, case)[plan.task.main_input]
        return real_prompt(case, plan.context, main, limit)
    return read_inputs(case.inputs) if case.inputs else None, []


def modules_of(model: Any, plan: Plan, case: Case) -> list[torch.nn.Module]:
    model.config.return_dict = True
    model.config.get_text_config().use_cache = False
    if plan.task.name == SENTENCE_EMBEDDING:
        return [SentenceEncoder(model, plan.folder, case.weights != "random")]
    return [Tower(model, kind) for kind, _ in plan.task.towers] or [model]


def hollow_model(cls: Any, config: Any) -> Any:
    with torch.device("meta"):
        return cls._from_config(copy.deepcopy(config))


def _footprint(plan: Plan, hollow: Any, case: Case) -> Footprint:
    def size(model: Any) -> int:
        return 4 * sum(parameter.numel() for parameter in model.parameters())

    layers, layer_bytes = getattr(plan.config.get_text_config(), "num_hidden_layers", None) or 1, 0
    with suppress(Exception):  # Not every model can be made shallower. Then that is not offered.
        set_layers(shallow := copy.deepcopy(plan.config), 1)
        layer_bytes = (size(hollow) - size(hollow_model(plan.cls, shallow))) // (layers - 1)
    if plan.task.generates:
        return Footprint(size(hollow), layer_bytes, layers, cache_bytes(case, plan.config))
    inputs = [] if case.inputs else [spec for part in plan.parts for spec in part.specs(case).values()]
    tokens = (case.batch_size or 1) * (case.seq_len or 0) * (plan.parts[0].kind == TEXT)
    states = tokens and 4 * tokens * getattr(plan.config.get_text_config(), "hidden_size", 0)
    return Footprint(size(hollow), layer_bytes, layers, 0, bytes_of(inputs), states)


def _is_mxfp4(config: Any) -> bool:
    return (getattr(config, "quantization_config", None) or {}).get("quant_method") == "mxfp4"


def _with_saved_weights(plan: Plan, case: Case, notes: list[str]) -> Any:
    def load(**options: Any) -> tuple[Any, list[str]]:
        if _is_mxfp4(plan.config):  # Its own kernels come from the Hub. Every value is exact in bf16.
            options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
        model, report = plan.cls.from_pretrained(
            plan.folder,
            config=plan.config,
            dtype=torch.float32,
            weights_only=True,
            ignore_mismatched_sizes=True,  # They are reported below, with the missing ones.
            output_loading_info=True,
            **options,
        )
        absent = {*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])}
        absent = {key for key in absent if key.rpartition(".")[2] not in TRAINING_ONLY}
        return model.float(), sorted(key for key in absent if not (plan.adapter and plan.adapter.supplies(key)))

    model, missing = load()
    has_optional_pooler = "add_pooling_layer" in inspect.signature(plan.cls.__init__).parameters
    if missing and has_optional_pooler and all(key.startswith("pooler.") for key in missing):
        notes.append("The checkpoint has no pooler, so there is no pooler_output.")
        model, missing = load(add_pooling_layer=False)
    if not missing:
        return model
    body = f"{model.base_model_prefix}."
    timm_head = f"{body}{(getattr(plan.config, 'pretrained_cfg', None) or {}).get('classifier')}."
    only_head = bool(plan.task.head) and all(
        not key.startswith(body) or ".pooler." in key or key.startswith(timm_head) for key in missing
    )
    if only_head and case.num_labels:
        notes.append(f"The head is new, seeded and untrained: {', '.join(missing)}.")
        return model
    listed = some_of(missing, 5)
    if plan.adapter and only_head and plan.adapter.head_size():
        fix = "Training made those at random, and the adapter did not save them. Add them to its modules_to_save."
    elif only_head and plan.task.has_labels:
        fix = "For a new, seeded head add --num-labels 2 (or as many as you need)."
    else:
        fix = "Check --task and that the files belong together, or use --weights random."
    raise RequestError(
        f"{case.model} has no weights of the right shape for {listed}, which {plan.task.name} needs. {fix}"
    )
