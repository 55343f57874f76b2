"""The tensors that a module writes in one call and reads in the next, and how they are found."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from sharkbench.errors import RequestError
from sharkbench.workloads.attributes import Journal, Slot, left_as_it_was, restoring_attributes, slots_of, storage_of

Tensors = dict[str, Tensor]
Call = Callable[[], Tensors]
# Calls that show whether anything but the state is carried; and how many, if a number in Python changes at each.
FEW_CALLS, MANY_CALLS = 4, 40
KEEP_IN_BUFFER = "Keep it in a buffer of one shape and type, such as self.register_buffer('seen', torch.zeros(...))."
IN_TORCHSCRIPT = (
    "This TorchScript module keeps state between calls, which cannot be reached inside it. "
    "Give the module that it was made from, or a .pt2 of that."
)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Name:
    """Stands for a state in the value of an attribute, which may be a tuple, a list or a dict of them."""

    text: str


@dataclass
class State:
    """`zeros` has the start of each tensor that is None before the first call."""

    model: nn.Module
    attributes: list[tuple[Slot, Any]] = field(default_factory=list)
    zeros: Tensors = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.attributes)

    @property
    def names(self) -> list[str]:
        leaves = pytree.tree_leaves([layout for _, layout in self.attributes])
        return list(dict.fromkeys(each.text for each in leaves if isinstance(each, _Name)))

    def read(self) -> Tensors:
        """As the model holds it now. Between steps, that is its start."""
        found: Tensors = {}
        for (holder, key), layout in self.attributes:
            names, values = pytree.tree_leaves(layout), pytree.tree_leaves(holder.get(key))
            for name, value in zip(names, values if len(values) == len(names) else [None] * len(names), strict=True):
                if isinstance(name, _Name):
                    found[name.text] = value.detach() if isinstance(value, Tensor) else self.zeros[name.text]
        return found

    def write(self, tensors: Mapping[str, Tensor]) -> None:
        for (holder, key), layout in self.attributes:
            holder[key] = pytree.tree_map_only(_Name, lambda name: tensors[name.text], layout)

    def step(self, call: Call, before: Mapping[str, Tensor]) -> tuple[Tensors, Tensors]:
        """A call as a pure function: gives its outputs and the next state. `before` and the model stay as they are."""
        if not self:
            return call(), {}
        with restoring_attributes(self.model), _TracedData() if torch.compiler.is_exporting() else nullcontext():
            self.write({name: tensor.clone() for name, tensor in before.items()})
            outputs, after = call(), self.read()
        for name, tensor in after.items():
            if tensor.shape != before[name].shape:
                raise _changes(name, before[name], tensor)
        return outputs, after


class _TracedData(TorchFunctionMode):
    """Export loses sight of what goes through a tensor's `data`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0].detach()
        return args[0].copy_(args[1]) if func == Tensor.data.__set__ else func(*args, **(kwargs or {}))  # type: ignore[attr-defined]


def find_state(model: nn.Module, calls: Sequence[Call]) -> State:
    """`calls` are on different inputs. A model that carries anything which cannot be a state is refused."""
    try:
        with torch.random.fork_rng(devices=[]), left_as_it_was(model):
            start, (written, _), first = _leaves(model), _watched(calls[0]), _leaves(model)
            if not (written or _differing(start, first) or _scripts_in(model)):
                return State(model)
            (written, read), second = _watched(calls[1]), _leaves(model)
    except Exception:
        log.debug("the model's state cannot be looked for", exc_info=True)
        return State(model)  # Its first run explains a failure, and the Golden refuses answers that change.
    if written & {storage_of(each) for script in _scripts_in(model) for each in script.buffers()}:
        raise RequestError(IN_TORCHSCRIPT)
    changing = _differing(first, second) | {name for name, each in first.items() if each.storage in written}
    state = _state_of(model, start, first, {name for name in changing & first.keys() if first[name].storage in read})
    for name, tensor in state.read().items():
        for later in (first[name].value, second.get(name, first[name]).value):
            if isinstance(later, Tensor) and (later.shape, later.dtype) != (tensor.shape, tensor.dtype):
                raise _changes(name, tensor, later)
    others = sorted((changing | _differing(start, first)) - set(state.names))
    counts = any(not isinstance(second[name].value, Tensor) for name in changing & second.keys())
    _require_whole(state, list(islice(cycle(calls), MANY_CALLS if counts else FEW_CALLS)), others)
    return state


def _scripts_in(model: nn.Module) -> list[nn.Module]:
    return [each for each in model.modules() if isinstance(each, torch.jit.ScriptModule)]


@dataclass(frozen=True)
class _Leaf:
    attribute: str
    layout: Any
    value: Any
    storage: int | None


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
        call()
    return set(journal.written), journal.read


def _state_of(model: nn.Module, start: dict[str, _Leaf], first: dict[str, _Leaf], names: set[str]) -> State:
    """Attributes that start as one tensor share one state."""
    state, slots, shared = State(model), slots_of(model), dict[int, str]()
    for attribute in dict.fromkeys(leaf.attribute for name, leaf in first.items() if name in names):
        own, leaves = {name: leaf for name, leaf in first.items() if leaf.attribute == attribute}, []
        for name, leaf in own.items():
            before = start[name].value if name in start else None
            if name in names and not isinstance(before, Tensor):
                state.zeros[name] = torch.zeros_like(leaf.value)
            is_tied = before is leaf.value
            leaves.append(_Name(shared.setdefault(id(before), name) if is_tied else name) if name in names else before)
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
            what = ", ".join(others[:3]) or "a tensor that is none of its attributes"
            raise RequestError(
                f"The model keeps {what} between calls, and its answer to call {number} depends on that. Only a "
                f"tensor that each call reads and writes can be an Artifact's state. {KEEP_IN_BUFFER}"
            ) from error


def _changes(name: str, before: Tensor, after: Tensor) -> RequestError:
    old, new = (f"{str(each.dtype).removeprefix('torch.')}{list(each.shape)}" for each in (before, after))
    return RequestError(f"A call changes the model's state {name} from {old} to {new}. {KEEP_IN_BUFFER}")
