"""Finds a module's state by running it, and refuses what is carried in any other way."""

import logging
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from sharkbench.errors import RequestError
from sharkbench.workloads.attributes import Journal, left_as_it_was, slots_of, storage_of
from sharkbench.workloads.carried import telling
from sharkbench.workloads.state import KEEP_IN_BUFFER, Call, Name, State, changed_shape

# Calls that show whether anything but the state is carried; and how many, if a number in Python changes at each.
FEW_CALLS, MANY_CALLS = 4, 40
IN_TORCHSCRIPT = (
    "This TorchScript module keeps state between calls, which cannot be reached inside it. "
    "Give the module that it was made from, or a .pt2 of that."
)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Leaf:
    attribute: str
    layout: Any
    value: Any
    storage: int | None


def find_state(model: nn.Module, calls: Sequence[Call], far: Iterable[Call] = ()) -> State:
    """`calls` are on different inputs, and `far` on very different ones.

    A model that carries anything which cannot be a state is refused.
    """
    try:
        with torch.random.fork_rng(devices=[]), left_as_it_was(model):
            start, (written, _) = _leaves(model), _watched(calls[0])
            if not (written or _differing(start, _leaves(model)) or _scripts_in(model)):
                return State(model)
            filled = _differing(start, _leaves(model))
            _untie(model)
            first, (written, read), second = _leaves(model), _watched(calls[1]), _leaves(model)
            consulted = _consulted(model, first, second, calls[0])
    except Exception:
        log.debug("the model's state cannot be looked for", exc_info=True)
        return State(model)  # Its first run explains a failure, and the Golden refuses answers that change.
    if written & {storage_of(each) for script in _scripts_in(model) for each in script.buffers()}:
        raise RequestError(IN_TORCHSCRIPT)
    changing = _differing(first, second) | {name for name, each in first.items() if each.storage in written}
    # As along a delay line, a tensor may be passed on unread.
    held = {each.storage for each in first.values() if each.storage}
    takers = [name for name in _differing(first, second) & second.keys() if second[name].storage in held]
    read |= {second[name].storage for name in takers}
    consulted += (second[name].attribute for name in takers if name not in first or not first[name].storage)
    names = {name for name in changing & first.keys() if first[name].storage in read}
    state = _state_of(model, start, first, names, names - _differing(first, second))
    for name, tensor in state.read().items():
        for later in (first[name].value, second.get(name, first[name]).value):
            if isinstance(later, Tensor) and (later.shape, later.dtype) != (tensor.shape, tensor.dtype):
                raise changed_shape(name, tensor, later)
    if consulted:
        raise _unreachable(consulted[0], "a later answer may depend on that")
    others = sorted((changing | filled) - set(state.names))
    counts = any(not isinstance(second[name].value, Tensor) for name in changing & second.keys())
    _require_whole(state, list(islice(cycle(calls), MANY_CALLS if counts else FEW_CALLS)), others)
    for call in far if state.zeros else ():
        _require_whole(state, [call, calls[0]], [])
    return state


def _untie(model: nn.Module) -> None:
    """In `[zeros] * 8` no item would be seen to move. Each gets an object of its own, on the same memory."""
    leaves, slots = [each for each in _leaves(model).values() if type(each.value) is Tensor], slots_of(model)
    uses = Counter(id(each.value) for each in leaves)
    for holder, key in (slots[name] for name in {each.attribute for each in leaves if uses[id(each.value)] > 1}):
        holder[key] = pytree.tree_map_only(Tensor, Tensor.detach, holder[key])


def _consulted(model: nn.Module, first: dict[str, _Leaf], second: dict[str, _Leaf], call: Call) -> list[str]:
    """The attributes that a call looks at, of those with a Python number that changes or a list that grows."""
    slots, found = slots_of(model), list[str]()
    changed = _differing(first, second) & second.keys()
    suspects = {second[name].attribute: False for name in changed if not second[name].storage}
    suspects |= {second[name].attribute: True for name in changed - first.keys()}
    for attribute, grows in suspects.items():
        (holder, key), tell = slots[attribute], partial(telling, on_read=partial(found.append, attribute))
        holder[key] = pytree.tree_map(tell, holder[key], is_leaf=_is_list if grows else None)
    if suspects:
        with suppress(Exception):
            call()
    return list(found)


def _is_list(value: Any) -> bool:
    return isinstance(value, (list, deque))


def _scripts_in(model: nn.Module) -> list[nn.Module]:
    return [each for each in model.modules() if isinstance(each, torch.jit.ScriptModule)]


def _leaves(model: nn.Module) -> dict[str, _Leaf]:
    leaves = {}
    for attribute, (holder, key) in slots_of(model).items():
        paths, layout = pytree.tree_flatten_with_path(holder[key])
        for path, value in paths:
            keys = (str(getattr(each, "key", getattr(each, "name", getattr(each, "idx", each)))) for each in path)
            leaves[".".join([attribute, *keys])] = _Leaf(attribute, layout, value, storage_of(value))
    return leaves


def _differing(before: dict[str, _Leaf], after: dict[str, _Leaf]) -> set[str]:
    def is_same(one: _Leaf, other: _Leaf) -> bool:
        is_equal = isinstance(one.value, (int, float, str)) and isinstance(other.value, type(one.value))
        return one.value == other.value if is_equal else one.value is other.value and one.storage == other.storage

    return before.keys() ^ after.keys() | {
        name for name in before.keys() & after if not is_same(before[name], after[name])
    }


def _watched(call: Call) -> tuple[set[int | None], set[int | None]]:
    with Journal() as journal:
        outputs = call()
    return set(journal.written), journal.read | {storage_of(each) for each in outputs.values()} - {None}


def _state_of(
    model: nn.Module, start: dict[str, _Leaf], first: dict[str, _Leaf], names: set[str], in_place: set[str]
) -> State:
    """Attributes that start as one tensor and are written `in_place` share one state."""
    state, slots, shared = State(model), slots_of(model), dict[int, str]()
    for attribute in dict.fromkeys(leaf.attribute for name, leaf in first.items() if name in names):
        own, leaves = {name: leaf for name, leaf in first.items() if leaf.attribute == attribute}, []
        for name, leaf in own.items():
            before = start[name].value if name in start else None
            if name in names and not isinstance(before, Tensor):
                state.zeros[name] = torch.zeros_like(leaf.value)
            is_tied = name in in_place and storage_of(before) == leaf.storage
            leaves.append(Name(shared.setdefault(id(before), name) if is_tied else name) if name in names else before)
        owner, _, key = attribute.rpartition(".")
        slot = slots.get(attribute) or (slots[f"{owner}.training".lstrip(".")][0], key)
        state.attributes.append((slot, pytree.tree_unflatten(leaves, next(iter(own.values())).layout)))
    return state


def _require_whole(state: State, calls: list[Call], others: list[str]) -> None:
    """Calls that carry only the state must answer as those do that carry all."""

    @contextmanager
    def seeded() -> Iterator[None]:
        with torch.random.fork_rng(devices=[]), left_as_it_was(state.model):
            yield

    expected: list[dict[str, Tensor]] = []
    try:
        with seeded():
            expected += ({name: each.clone() for name, each in call().items()} for call in calls)
    except Exception:
        log.debug("the model takes only so many calls in a row", exc_info=True)
    carried = state.read()
    for number, (call, wanted) in enumerate(zip(calls, expected, strict=False), 1):
        try:
            with seeded():
                outputs, carried = state.step(call, carried)
                torch.testing.assert_close(outputs, wanted, equal_nan=True)
        except RequestError:
            raise
        except Exception as error:
            if not others and _scripts_in(state.model):
                raise RequestError(IN_TORCHSCRIPT) from error
            if not others and state.zeros:
                raise RequestError(
                    f"The model's state {', '.join(state.zeros)} starts as None, which an Artifact holds as zeros, and "
                    "the model then answers differently. Start it as a tensor, and tell the first call by a buffer, "
                    "as in torch.where(self.has_run, later, first)."
                ) from error
            what = ", ".join(others[:3]) or "a tensor that is none of its attributes"
            raise _unreachable(what, f"its answer to call {number} depends on that") from error


def _unreachable(what: str, effect: str) -> RequestError:
    return RequestError(
        f"The model keeps {what} between calls, and {effect}. Only a tensor that each call reads and writes can be an "
        f"Artifact's state. {KEEP_IN_BUFFER}"
    )
