"""Infers a checkpoint's task, and finds the class that serves a task. Transformers' own tables decide."""

import inspect
from collections.abc import Callable
from typing import Any

import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module
from transformers.models.auto import modeling_auto

from sharkbench.errors import RequestError
from sharkbench.tasks import TASKS, Task, tasks_named


def infer_task(config: Any, trust_remote_code: bool, headless: bool) -> Task:
    architecture = "" if headless else (config.architectures or [""])[0]
    with_head = [task for task in TASKS if task.head]
    matches = [task for task in with_head if architecture in _class_names(config, task)]
    # Where a class serves several tasks, its name tells which it was saved for.
    matches.sort(key=lambda task: not architecture.endswith(str(task.head)))
    matches += [task for task in with_head if architecture.endswith(str(task.head))]
    if not matches and (not architecture or architecture.endswith("Model")):
        matches = [task for task in TASKS if not task.head]
    for task in matches:
        if find_class(config, task, trust_remote_code):
            return task
    raise RequestError(
        f"This model is a {architecture or config.model_type}, whose task is not supported. "
        + _alternatives(config, trust_remote_code)
    )


def chosen_task(config: Any, name: str, trust_remote_code: bool) -> Task:
    for task in tasks_named(name, config.is_encoder_decoder):
        if find_class(config, task, trust_remote_code):
            return task
    raise RequestError(
        f"A {config.model_type} model cannot do --task {task.name}. {_alternatives(config, trust_remote_code)}"
    )


def parameters_of(method: Callable[..., Any]) -> dict[str, bool]:
    """An unbound method's named parameters, and whether each is required."""
    return {
        each.name: each.default is each.empty
        for each in list(inspect.signature(method).parameters.values())[1:]
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    }


def tower_method(kind: str) -> str:
    return f"get_{kind}_features"


def find_class(config: Any, task: Task, trust_remote_code: bool) -> Any:
    remote = (getattr(config, "auto_map", None) or {}).get(task.auto_class)
    if remote and trust_remote_code:
        candidates = [get_class_from_dynamic_module(remote, config.name_or_path)]
    else:
        names, saved = _class_names(config, task), (config.architectures or [""])[0]
        # The checkpoint's own class comes first. For features it may be one tower or an encoder alone.
        is_own = saved in names or (not task.head and saved.endswith("Model") and "Head" not in saved)
        candidates = [getattr(transformers, name, None) for name in ([saved] if is_own else []) + names]
    return next((cls for cls in candidates if cls and _serves(cls, task)), None)


def _serves(cls: Any, task: Task) -> bool:
    if task.towers:
        return all(hasattr(cls, tower_method(kind)) for kind, _ in task.towers)
    inputs = list(parameters_of(cls.forward))
    return task.main_input in inputs and bool(task.head or task.main_input in (cls.main_input_name, inputs[0]))


def _class_names(config: Any, task: Task) -> list[str]:
    names = getattr(modeling_auto, f"{task.mapping or 'MODEL'}_MAPPING_NAMES").get(config.model_type, ())
    names = [names] if isinstance(names, str) else list(names)
    if not task.mapping:
        names = [f"{name.removesuffix('Model')}{task.head}" for name in names]
    remote = (getattr(config, "auto_map", None) or {}).get(task.auto_class)
    return names + ([remote.rpartition(".")[2]] if remote else [])


def _alternatives(config: Any, trust_remote_code: bool) -> str:
    possible = dict.fromkeys(task.name for task in TASKS if find_class(config, task, trust_remote_code))
    if possible:
        return f"Choose one with --task: {', '.join(possible)}."
    return "Wrap it in a function that returns (module, inputs), and pass FILE.py:FUNCTION."
