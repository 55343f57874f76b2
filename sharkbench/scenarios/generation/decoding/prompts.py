"""Checks a caller's prompts, and cuts them into its batches."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sharkbench.core.generation import PREFILL
from sharkbench.core.golden import Golden
from sharkbench.core.signature import Arrays, EntryPoint, Signature, TensorSpec
from sharkbench.errors import RequestError


def prompt_signature(golden: Golden) -> Signature:
    """As much of a Signature as any engine has: the widest prompt that was checked."""
    generation, inputs = golden.signature.generation, [golden.inputs(each) for each in golden.sets]
    assert generation
    name = next(name for name in inputs[0] if name != "attention_mask")
    widest = max((each[name] for each in inputs), key=np.size)
    tokens = (0, generation.vocabulary - 1) if name == "input_ids" else None
    main = TensorSpec(name, str(widest.dtype), widest.shape, tokens)
    return Signature({PREFILL: EntryPoint((main,), ())}, generation=generation)


def bind_prompts(signature: Signature, given: Mapping[str, Any]) -> Arrays:
    """Any number of prompts. Text may have any length, and its padding may be on either side."""
    assert signature.generation
    main = signature.entry_points[PREFILL].inputs[0]
    is_text = main.name == "input_ids"
    shape = _shape_of(main, given.get(main.name))
    shape = shape if is_text else (shape[0], *main.shape[1:])
    mask = [TensorSpec("attention_mask", "int64", shape, (0, 1), default=1)] * is_text
    prompts = EntryPoint((replace(main, shape=shape), *mask), ()).bind(given)
    if is_text:
        lengths = prompts["attention_mask"].sum(axis=1)
        if not lengths.all():
            raise RequestError(f"Prompt {lengths.argmin()} has no tokens. Give each prompt at least one.")
    return prompts


def batches(prompts: Arrays, size: int) -> Iterator[tuple[Arrays, int]]:
    """Each with how many of its rows count. The last is filled with copies."""
    total = len(next(iter(prompts.values())))
    for start in range(0, total, size):
        rows = np.arange(start, start + size).clip(max=total - 1)
        yield {name: array[rows] for name, array in prompts.items()}, min(size, total - start)


def _shape_of(spec: TensorSpec, value: Any) -> tuple[int, ...]:
    if value is None:
        return spec.shape
    layout = ["length"] if spec.name == "input_ids" else list(map(str, spec.shape[1:]))
    expected = f"Expected {spec.dtype}[{', '.join(['prompts', *layout])}]."
    try:
        shape = np.shape(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise RequestError(f"Input {spec.name} is not an array. Pad its rows to one length. {expected}") from error
    if len(shape) != len(spec.shape) or not all(shape):
        raise RequestError(f"Input {spec.name} has shape {list(shape)}. {expected}")
    return shape
