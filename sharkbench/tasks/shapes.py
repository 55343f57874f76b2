"""How large a checkpoint's inputs are and may be."""

from dataclasses import replace
from typing import Any

import torch

from sharkbench.core.case import IMAGE_RANGES, RANGES, Case
from sharkbench.core.signature import BATCH, LENGTH, Arrays
from sharkbench.core.tasks import AUDIO, IMAGE, TEXT
from sharkbench.errors import RequestError
from sharkbench.inputs.npz import given_inputs, main_input, with_sizes
from sharkbench.processing.audio import DEFAULT_RATE
from sharkbench.processing.context import Context
from sharkbench.tasks.parts import MIN_SAMPLES, Part
from sharkbench.tasks.real_inputs import MAX_DEFAULT_BATCH, Rows, items_of
from sharkbench.workloads.dynamic import fill_ranges, timed_size

DEFAULT_SEQ_LEN, DEFAULT_SECONDS, FRAMES_A_SECOND = 128, 10, 100
# The most that real inputs make of a length that nothing else limits.
LONGEST_REAL_TEXT, LONGEST_REAL_SECONDS = 8192, 30
# Of an image whose size follows its shape: the stride of most backbones.
MIN_SIDE = 32
AXES = {TEXT: ("length",), IMAGE: ("channels", "height", "width"), AUDIO: ("samples",)}


def length_limit(model: torch.nn.Module, config: Any) -> int | None:
    text = config.get_text_config()
    limit = getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", None)
    for name, module in model.named_modules():
        # Such a table counts positions from after its padding entry.
        if "position" in name and isinstance(module, torch.nn.Embedding) and module.padding_idx is not None:
            usable = module.num_embeddings - module.padding_idx - 1
            limit = min(limit or usable, usable)
    return limit if limit and limit > 0 else None


def fill_shapes(case: Case, parts: list[Part], limit: int | None, context: Context) -> Case:
    """Of two towers, the first takes the text.

    At `full_size`, or beside any range, a size that was not given is dynamic if the model's processor lets it vary.
    """
    first, last, given = parts[0], parts[-1], given_inputs(case)
    _require_served(case, parts)
    limit, least = (limit, 1) if first.kind == TEXT else (None, first.least_length)
    is_length_open = case.full_size and first.has_length and last.takes_items
    is_length_open = is_length_open and not (given or case.dynamic or case.seq_len)
    has_fixed_side = any(getattr(case, RANGES[name]) and not getattr(case, name) for name in IMAGE_RANGES)
    is_image_open = (case.full_size or case.dynamic) and last.longest_side and not (given or has_fixed_side)
    rows = case.batch_size
    if given:
        case = _from_inputs(case, parts, given)
    elif case.items:
        case = _from_items(case, parts, limit, context)
    if is_length_open or (is_image_open and not case.dynamic):
        rows = rows or (case.batch_size or 1) * (len(parts) > 1)  # Two towers keep their batch.
        case = replace(case, dynamic=True, batch_range=(rows, rows) if rows else None)
    if is_image_open and last.longest_side:
        sides = (min(MIN_SIDE, *last.request(case).image_size), last.longest_side)
        case = replace(case, height_range=case.height_range or sides, width_range=case.width_range or sides)
    if first.takes_waveform:
        _require_samples(case, least, bool(given or first.layout))
    case = fill_ranges(case, first.has_length, limit, least)
    default = DEFAULT_SECONDS * _rate(first) if first.takes_waveform else min(DEFAULT_SEQ_LEN, limit or DEFAULT_SEQ_LEN)
    default = (first.own_frames or DEFAULT_SECONDS * FRAMES_A_SECOND) if first.takes_frames else default
    seq_len = timed_size(case, "seq_range", default) if first.has_length else None
    if seq_len and limit and seq_len > limit:
        raise RequestError(
            f"A length of {seq_len} is beyond this model's limit of {limit} tokens. Use --seq-len {limit} or less."
        )
    if case.has_image_size and not given:
        height, width = last.request(case).image_size
        case = replace(case, height=timed_size(case, "height_range", height))
        case = replace(case, width=timed_size(case, "width_range", width))
    return replace(case, batch_size=timed_size(case, "batch_range", 1), seq_len=seq_len)


def _require_served(case: Case, parts: list[Part]) -> None:
    if case.items and not all(part.takes_items for part in parts):
        raise RequestError(
            "This model takes arrays, not texts or files. Save what its own processor makes with numpy.savez, and give "
            "that with --inputs FILE.npz."
        )
    if (case.dynamic or case.axes) and (names := parts[-1].structure_names):
        raise RequestError(f"This model's {names[0]} is fixed in the graph, so no size can vary. Give fixed sizes.")


def _require_samples(case: Case, least: int, may_be_short: bool) -> None:
    if case.seq_range and case.seq_range[0] < least:
        raise RequestError(
            f"For this model --seq-len counts samples of sound, and one frame takes {least}. "
            f"Use --seq-len {least}:{max(case.seq_range[1], least)}."
        )
    if not may_be_short and (case.seq_len or MIN_SAMPLES) < MIN_SAMPLES:
        raise RequestError(f"For this model --seq-len counts samples of sound. Use {MIN_SAMPLES} or more.")


def _rate(part: Part) -> int:
    return part.processor.get("sampling_rate", DEFAULT_RATE)


def _from_inputs(case: Case, parts: list[Part], given: Arrays) -> Case:
    sizes: dict[str, int] = {}
    for part in parts:
        if part.layout:
            sizes |= _laid_out_sizes(part, given)
            continue
        is_spectrogram = part.kind == AUDIO and not part.takes_waveform
        axes = part.specs(case)[part.main_input].shape[1:] if is_spectrogram else AXES[part.kind]
        main = main_input(given, part.main_input, *axes)
        if sizes.setdefault("batch_size", len(main)) != len(main):
            raise RequestError("--inputs must hold as many rows for one tower as for the other. Repeat some.")
        sizes |= {"seq_len": given.get("input_ids", main).shape[1]} if part.has_length else {}
    return with_sizes(case, sizes)


def _laid_out_sizes(part: Part, given: Arrays) -> dict[str, int]:
    if part.main_input not in given:
        raise RequestError(f"--inputs lacks {part.main_input}, which the model needs. Add that to the file.")
    sizes = dict(zip(part.layout, given[part.main_input].shape, strict=False))
    images = next((len(given[name]) for name in part.structure_names if name in given), 1)
    return {"batch_size": sizes.get(BATCH, images)} | ({"seq_len": sizes[LENGTH]} if LENGTH in sizes else {})


def _from_items(case: Case, parts: list[Part], limit: int | None, context: Context) -> Case:
    """Sizes that were not asked for become just large enough."""
    items, counts = items_of(case, [part.kind for part in parts]), []
    for part in (part for part in parts if part.kind in items):
        if part.kind == IMAGE and case.has_image_size:  # Such a size is yet to be held against the memory.
            counts.append(len(items[IMAGE]))
            continue
        room = LONGEST_REAL_SECONDS * _rate(part) if part.takes_waveform else limit or LONGEST_REAL_TEXT
        roomy = replace(case, seq_len=case.seq_len or (case.seq_range or (1, room))[1])
        roomy = replace(roomy.fixed(), height=part.longest_side, width=part.longest_side)
        rows = Rows.of(items[part.kind], context, part.specs(roomy), case.batch_size)
        counts.append(len(rows.pieces))
        if part.has_length and not case.seq_len:
            least = max(MIN_SAMPLES * part.takes_waveform, (case.seq_range or (1,))[0])
            case = replace(case, seq_len=max(rows.extent[0], least))
        if "pixel_mask" in part.input_names:
            case = replace(case, height=rows.extent[1], width=rows.extent[2])
    return replace(case, batch_size=timed_size(case, "batch_range", min(max(counts), MAX_DEFAULT_BATCH)))
