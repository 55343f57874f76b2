"""Infers a checkpoint's task, and finds the class that serves a task. Transformers' own tables decide."""

import inspect
from typing import Any

import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module
from transformers.models.auto import modeling_auto

from sharkbench.core.errors import RequestError
from sharkbench.models.tasks import TASKS, Task


def infer_task(config: Any, trust_remote_code: bool, headless: bool) -> Task:
    architecture = "" if headless else (config.architectures or [""])[0]
    with_head = [task for task in TASKS.values() if task.head]
    matches = [task for task in with_head if architecture in _class_names(config, task)]
    # Where a class serves several tasks, its name tells which it was saved for.
    matches.sort(key=lambda task: not architecture.endswith(str(task.head)))
    matches += [task for task in with_head if architecture.endswith(str(task.head))]
    if not matches and (not architecture or architecture.endswith("Model")):
        matches = [task for task in TASKS.values() if not task.head]
    for task in matches:
        if _find_class(config, task, trust_remote_code):
            return task
    raise RequestError(
        f"This model is a {architecture or config.model_type}, whose task is not supported. "
        + _alternatives(config, trust_remote_code)
    )


def model_class(config: Any, task: Task, trust_remote_code: bool) -> Any:
    found = _find_class(config, task, trust_remote_code)
    if found is None:
        raise RequestError(
            f"A {config.model_type} model cannot do --task {task.name}. {_alternatives(config, trust_remote_code)}"
        )
    return found


def accepted_inputs(cls: Any) -> list[str]:
    parameters = list(inspect.signature(cls.forward).parameters.values())[1:]
    return [each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]


def _class_names(config: Any, task: Task) -> list[str]:
    names = getattr(modeling_auto, f"{task.mapping}_MAPPING_NAMES").get(config.model_type, ())
    remote = (getattr(config, "auto_map", None) or {}).get(task.auto_class)
    return ([names] if isinstance(names, str) else list(names)) + ([remote.rpartition(".")[2]] if remote else [])


def _find_class(config: Any, task: Task, trust_remote_code: bool) -> Any:
    remote = (getattr(config, "auto_map", None) or {}).get(task.auto_class)
    if remote and trust_remote_code:
        candidates = [get_class_from_dynamic_module(remote, config.name_or_path)]
    else:
        names, saved = _class_names(config, task), (config.architectures or [""])[0]
        # The checkpoint's own class comes first. For features it may be one tower or an encoder alone.
        is_own = saved in names or (not task.head and saved.endswith("Model") and "Head" not in saved)
        candidates = [getattr(transformers, name, None) for name in ([saved] if is_own else []) + names]
    for cls in filter(None, candidates):
        inputs = accepted_inputs(cls)
        if task.main_input in inputs and (
            task.head or cls.main_input_name == task.main_input or inputs[0] == task.main_input
        ):
            return cls
    return None


def _alternatives(config: Any, trust_remote_code: bool) -> str:
    possible = [task.name for task in TASKS.values() if _find_class(config, task, trust_remote_code)]
    if possible:
        return f"Choose one with --task: {', '.join(possible)}."
    return "Wrap it in a function that returns (module, inputs), and pass FILE.py:FUNCTION."
