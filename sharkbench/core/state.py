"""How state is reached. Beside its entry points, whatever keeps state answers to three more calls."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

# The first puts each tensor back to its start. The second gives them all, by name, and the third takes them.
RESET, SAVE, LOAD = "reset", "save_state", "load_state"
# The only way back to the start of hidden state. No function of a module has this name.
RELOAD = ""
AnyCall = Callable[[str, Any], dict[str, Any]]


def port_of(name: str) -> str:
    """The name of a state among a model's inputs and outputs."""
    return f"state.{name}"


def later(output: str) -> str:
    return f"{output} (at a later call)"


def in_a_row(call: AnyCall, entry_point: str, inputs: Any, between: Sequence[Any], keep: Any) -> dict[str, Any]:
    """What the check judges: the outputs at the start, those for the same inputs after other calls, and the state then.

    `keep` copies a value, which the next call might overwrite.
    """
    call(RESET, {})
    judged = {name: keep(value) for name, value in call(entry_point, inputs).items()}
    for other in between:
        call(entry_point, other)
    judged |= {later(name): keep(value) for name, value in call(entry_point, inputs).items()}
    return judged | {port_of(name): keep(value) for name, value in call(SAVE, {}).items()}


def carrying(call: AnyCall, starts: Mapping[str, Any]) -> AnyCall:
    """Keeps the state for a `call` that takes it among its inputs, and gives the next among its outputs."""
    state = dict(starts)

    def with_state(entry_point: str, inputs: Any) -> dict[str, Any]:
        if entry_point in (RESET, LOAD):
            state.update(inputs or starts)
            return {}
        if entry_point == SAVE:
            return dict(state)
        outputs = call(entry_point, inputs | {port_of(name): value for name, value in state.items()})
        state.update({name: outputs.pop(port_of(name)) for name in state})
        return outputs

    return with_state if starts else call
