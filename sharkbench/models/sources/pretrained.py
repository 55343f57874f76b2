"""Loads a checkpoint with Transformers, in a worker."""

import copy
import inspect
import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import transformers

from sharkbench.core.case import GENERATION_FIELDS, Case, flag_for
from sharkbench.core.errors import RequestError, SharkbenchError, summarise
from sharkbench.core.signature import BATCH, FORWARD, LENGTH, Arrays, EntryPoint
from sharkbench.models.boundary import Boundary, Slot
from sharkbench.models.dynamic import Dynamism, Sizes, ranges_of, resized, symbols_for
from sharkbench.models.footprint import Footprint
from sharkbench.models.generation import prompts
from sharkbench.models.generation.shapes import cache_bytes, fill_generation
from sharkbench.models.generation.workload import Generative
from sharkbench.models.generators import CHECKED_PADDINGS, Request, generate, specs_for
from sharkbench.models.inputs_file import read_inputs
from sharkbench.models.sources.adapter import Adapter
from sharkbench.models.sources.base import SEED, Inspection
from sharkbench.models.sources.checkpoint import CONFIG, PROCESSOR_CONFIG, Checkpoint
from sharkbench.models.sources.depth import set_layers
from sharkbench.models.sources.random_weights import CALIBRATION_BATCH, calibrate_batch_norms, round_as_saved
from sharkbench.models.tasks import Task, shapes, task_named
from sharkbench.models.tasks.selection import accepted_inputs, infer_task, model_class
from sharkbench.models.variations import vary
from sharkbench.models.workload import Entry, Samples, Workload


@dataclass(frozen=True)
class _Plan:
    config: Any
    task: Task
    cls: Any
    adapter: Adapter | None


def inspect_checkpoint(checkpoint: Checkpoint, case: Case) -> Inspection:
    with _refusing(case):
        plan = _plan(checkpoint, case)
        hollow = _hollow(plan.cls, plan.config)
        limit = shapes.length_limit(hollow, plan.config)
    given = read_inputs(case.inputs) if case.inputs else None
    checks_inputs = given and not plan.adapter  # An adapter may add tokens, so its ids are checked when it is loaded.
    case = replace(case, task=plan.task.name)
    if plan.task.generates:
        case = fill_generation(case, plan.task, plan.config, limit, given)
        if checks_inputs:
            prompts.given_prompt(prompts.prompt_specs(plan.config, plan.task, case), case)
    else:
        if unused := [flag_for(name) for name in GENERATION_FIELDS if getattr(case, name)]:
            raise RequestError(f"{unused[0]} is for generation, and the task is {case.task}. Leave it out.")
        case = shapes.fill_shapes(case, plan.task, limit, given)
        if given and checks_inputs:
            shapes.conform_given(given, plan.cls, _request(checkpoint, plan, case))
    imports = [plan.cls.__module__] if plan.cls.__module__.startswith("transformers.") else []
    return Inspection(case, imports + (["peft"] if plan.adapter else []), footprint=_footprint(plan, hollow, case))


def load_checkpoint(checkpoint: Checkpoint, case: Case) -> Workload | Generative:
    notes: list[str] = []
    with _refusing(case):
        plan = _plan(checkpoint, case)
        torch.manual_seed(SEED)  # For a new head, or for all weights.
        if case.weights == "random":
            saved_type = plan.config.dtype
            model = plan.cls._from_config(plan.config, dtype=torch.float32)
            round_as_saved(model, saved_type, _is_mxfp4(plan.config))
            if plan.task.main_input == "pixel_values":
                request = replace(_request(checkpoint, plan, case), batch_size=CALIBRATION_BATCH)
                calibrate_batch_norms(model, generate(specs_for(["pixel_values"], request), request, "longest", SEED))
            notes.append("The weights are random" + (f", and --layers is {case.layers}." if case.layers else "."))
        else:
            model = _with_saved_weights(checkpoint, plan, case, notes)
        if plan.adapter:
            request = _request(checkpoint, plan, replace(case, batch_size=1, seq_len=min(case.seq_len or 8, 8)))
            specs = specs_for(shapes.input_names(plan.cls, plan.config, plan.task), request)
            model = plan.adapter.merge_into(model, generate(specs, request, "longest", SEED))
            plan = replace(plan, config=model.config)
            notes.append("The adapter is merged into its base model.")
    if plan.task.generates:
        return prompts.generative(model, plan.task, case, notes)
    return Workload({FORWARD: _entry(model, plan, case, _request(checkpoint, plan, case))}, notes)


def _hollow(cls: Any, config: Any) -> Any:
    with torch.device("meta"):
        return cls._from_config(copy.deepcopy(config))


def _footprint(plan: _Plan, hollow: Any, case: Case) -> Footprint:
    def size(model: Any) -> int:
        return 4 * sum(parameter.numel() for parameter in model.parameters())

    layers, layer_bytes = getattr(plan.config.get_text_config(), "num_hidden_layers", None) or 1, 0
    with suppress(Exception):  # Not every model can be made shallower. Then that is not offered.
        set_layers(shallow := copy.deepcopy(plan.config), 1)
        layer_bytes = (size(hollow) - size(_hollow(plan.cls, shallow))) // (layers - 1)
    return Footprint(size(hollow), layer_bytes, layers, cache_bytes(case, plan.config) if plan.task.generates else 0)


def _is_mxfp4(config: Any) -> bool:
    return (getattr(config, "quantization_config", None) or {}).get("quant_method") == "mxfp4"


def _plan(checkpoint: Checkpoint, case: Case) -> _Plan:
    saved = json.loads((checkpoint.folder / CONFIG).read_text())
    if saved.get("model_type") not in transformers.CONFIG_MAPPING and not (
        saved.get("auto_map") and case.trust_remote_code
    ):
        if saved.get("auto_map"):
            raise RequestError(f"{case.model} needs code of its own to run. Read it, then pass --trust-remote-code.")
        raise RequestError(
            f"Transformers {transformers.__version__} knows no model_type {saved.get('model_type')!r}, which {CONFIG} "
            f"of {case.model} gives. Upgrade Transformers, or build the model in FILE.py:FUNCTION."
        )
    config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=case.trust_remote_code)
    if case.layers:
        set_layers(config, case.layers)
    adapter = Adapter(checkpoint.adapter_folder) if checkpoint.has_adapter else None
    name = case.task or (adapter and adapter.task())
    # Sentence encoders often keep the name of the head that they were pretrained with, and not its weights.
    is_sentence_encoder = checkpoint.is_sentence_encoder and "Classification" not in str(config.architectures)
    headless = is_sentence_encoder or bool(adapter and adapter.is_for_features())
    task = task_named(name, config.is_encoder_decoder) if name else infer_task(config, case.trust_remote_code, headless)
    if case.num_labels and not task.has_labels:
        raise RequestError(
            f"--num-labels needs a task with labels, and this is {task.name}. Add --task, such as text-classification."
        )
    if case.num_labels not in (None, 2) and task.name == "question-answering":
        raise RequestError("A question-answering head has two outputs, start and end. Use --num-labels 2.")
    if labels := case.num_labels or (adapter and task.has_labels and adapter.head_size()):
        config.num_labels = labels
    text = config.get_text_config()
    if task.name == "text-classification" and getattr(text, "pad_token_id", 0) is None:
        # A decoder's head must know where padding starts. Its tokenizer pads with the end token.
        end = getattr(text, "eos_token_id", None) or 0
        text.pad_token_id = end[0] if isinstance(end, list) else end
    return _Plan(config, task, model_class(config, task, case.trust_remote_code), adapter)


def _with_saved_weights(checkpoint: Checkpoint, plan: _Plan, case: Case, notes: list[str]) -> Any:
    def load(**options: Any) -> tuple[Any, list[str]]:
        if _is_mxfp4(plan.config):  # Its own kernels come from the Hub. Every value is exact in bf16.
            options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
        model, report = plan.cls.from_pretrained(
            checkpoint.folder,
            config=plan.config,
            dtype=torch.float32,
            weights_only=True,
            ignore_mismatched_sizes=True,  # They are reported below, with the missing ones.
            output_loading_info=True,
            **options,
        )
        absent = {*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])}
        return model.float(), sorted(key for key in absent if not (plan.adapter and plan.adapter.supplies(key)))

    model, missing = load()
    has_optional_pooler = "add_pooling_layer" in inspect.signature(plan.cls.__init__).parameters
    if missing and has_optional_pooler and all(key.startswith("pooler.") for key in missing):
        notes.append("The checkpoint has no pooler, so there is no pooler_output.")
        model, missing = load(add_pooling_layer=False)
    if not missing:
        return model
    body = f"{model.base_model_prefix}."
    only_head = bool(plan.task.head) and all(not key.startswith(body) or ".pooler." in key for key in missing)
    if only_head and case.num_labels:
        notes.append(f"The head is new, seeded and untrained: {', '.join(missing)}.")
        return model
    listed = ", ".join(missing[:5]) + (f" and {len(missing) - 5} more" if len(missing) > 5 else "")
    if plan.adapter and only_head and plan.adapter.head_size():
        fix = "Training made those at random, and the adapter did not save them. Add them to its modules_to_save."
    elif only_head and plan.task.has_labels:
        fix = "For a new, seeded head add --num-labels 2 (or as many as you need)."
    else:
        fix = "Check --task and that the files belong together, or use --weights random."
    raise RequestError(
        f"{case.model} has no weights of the right shape for {listed}, which {plan.task.name} needs. {fix}"
    )


def _request(checkpoint: Checkpoint, plan: _Plan, case: Case) -> Request:
    path = checkpoint.folder / PROCESSOR_CONFIG
    size = shapes.image_size(plan.config, json.loads(path.read_text()) if path.exists() else {})
    return Request(plan.config, case.batch_size or 1, case.seq_len or 0, size)


def _entry(model: Any, plan: _Plan, case: Case, request: Request) -> Entry:
    if case.inputs:
        example, specs = shapes.conform_given(read_inputs(case.inputs), plan.cls, request)
    else:
        specs = specs_for(shapes.input_names(plan.cls, plan.config, plan.task), request)
        example = generate(specs, request, "light", SEED)

    def generated(_: EntryPoint) -> Samples:
        return [[generate(specs, request, padding, seed)] for seed, padding in enumerate(CHECKED_PADDINGS, SEED + 1)]

    keywords: dict[str, Any] = {name: Slot(name) for name in example}
    model.config.return_dict = True
    model.config.get_text_config().use_cache = False
    if "use_cache" in accepted_inputs(plan.cls):
        keywords["use_cache"] = False
    entry = Entry(Boundary(model, ((), keywords)), example, partial(vary, example) if case.inputs else generated, specs)
    if ranges := ranges_of(case):
        timed = {BATCH: request.batch_size, LENGTH: request.seq_len}
        symbols = symbols_for(example, {symbol: timed[symbol] for symbol in ranges})

        def inputs_at(sizes: Sizes, seed: int) -> Arrays:
            if case.inputs:
                return resized(example, symbols, sizes)
            sized = replace(request, batch_size=(timed | sizes)[BATCH], seq_len=(timed | sizes)[LENGTH])
            return generate(specs_for(list(specs), sized), sized, "longest" if seed else "light", SEED + 10 + seed)

        entry.dynamism = Dynamism(ranges, symbols, inputs_at)
    return entry


@contextmanager
def _refusing(case: Case) -> Iterator[None]:
    """A checkpoint that does not load is the request's fault, not an engine's."""
    try:
        yield
    except (SharkbenchError, MemoryError):
        raise
    except pickle.UnpicklingError as error:
        raise RequestError(
            f"The .bin weights of {case.model} are damaged or hold more than tensors, and loading that could run "
            "code. Save the model again with save_pretrained."
        ) from error
    except ImportError as error:
        raise RequestError(f"{case.model} needs a missing package. Install it with pip.\n{summarise(error)}") from error
    except Exception as error:
        if "allocate memory" in str(error):
            raise
        raise RequestError(
            f"Transformers cannot load {case.model}. Check that its files are whole and belong together.\n"
            + summarise(error)
        ) from error
