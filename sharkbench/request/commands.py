"""From a Result back to the options that ask for it."""

import shlex
from typing import Any

from sharkbench.core.case import RANGES, entering, flag_for, tagged
from sharkbench.core.result import Result
from sharkbench.machine.resources import default_threads
from sharkbench.scenarios import scenario_of

LIVE_MODULE_PREFIX = "<module "
# A model without a task, or `--inputs`, sets these by itself.
SET_BY_INPUTS = ("batch_size", "seq_len", "prompt_len")


def options_of(result: Result) -> dict[str, Any]:
    """Those of `compile`."""
    case = result.case
    options = {name: value for name, value in case.changed_fields().items() if name != "model"}
    own = tuple(each for each in options.pop("engine_options", ()) if each.startswith(f"{result.engine}."))
    options |= {"engine_options": own} if own else {}
    # Left out, a generation's sizes are the model's full ones, and its beams the checkpoint's.
    if options.keys() & set(tagged("room")):
        open_sizes = (*tagged("room"), "prompt_len", "new_tokens")
        options = {name: value for name, value in options.items() if name not in open_sizes}
    options |= {name: value for name, value in scenario_of(case).implied.items() if name not in options}
    for name, timed in RANGES.items():
        if limits := options.pop(name, None):
            options[timed] = f"{limits[0]}:{limits[1]}" + f",{options.get(timed)}" * (timed in options)
    if result.details.get("from_artifact"):
        options = {name: value for name, value in options.items() if name in entering("compile")}
    elif (case.inputs or not case.task) and not case.dynamic:
        options = {name: value for name, value in options.items() if name not in SET_BY_INPUTS}
    if result.details.get("tune") == "ignored":
        options["ignore_tune"] = True
    if file := result.details.get("calibration", {}).get("file"):
        options["calibration"] = file
    if "iree" in result.details:
        options["iree"] = result.details["iree"]
    if result.engine != "iree":
        options = {
            name: value for name, value in options.items() if name not in ("recipe", "iree_flags", "disabled_rewrites")
        }
        options["engine"] = result.engine
        if result.threads != default_threads():  # The best graph depends on it.
            options["threads"] = result.threads
    return options


def compile_command(model: str, options: dict[str, Any]) -> str:
    """It lacks only its `-o`."""
    return command_line(["compile", f"./{model}" if model.startswith("-") else model], options)


def as_flags(options: dict[str, Any]) -> str:
    return command_line([], options).partition(" ")[2]


def command_line(words: list[str], options: dict[str, Any]) -> str:
    """An option that holds several values is given once for each."""
    words = ["sharkbench", *words]
    for name, given in options.items():
        for value in given if isinstance(given, (list, tuple)) else [given]:
            if value is True:
                words.append(flag_for(name))
            elif value is not None:
                words += [f"{flag_for(name)}={value}"] if str(value).startswith("-") else [flag_for(name), str(value)]
    return shlex.join(words)
