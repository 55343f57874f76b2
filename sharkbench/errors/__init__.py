"""The errors that callers can tell apart."""

import signal
from typing import Literal

from sharkbench.errors.secrets import without_secrets

# The characters that are kept at each end of a log.
LOG_END = 6000


# Whose fault it is. A rival's counts as the compiler's.
Kind = Literal["request", "machine", "model", "compiler"]
# How a process ended without an error of its own, if not by a signal, which goes by its name.
TIME, MEMORY, NO_OUTPUT = "time", "memory", "no output"
MODEL_STAGES = ("load", "capture")
# Of the modules that pip knows by another name.
DISTRIBUTIONS = {"PIL": "pillow", "charset_normalizer": "charset-normalizer", "python_calamine": "python-calamine"}
# Left to itself, pip takes tokenizers 1.0, which has another interface, and which Transformers refuses.
INSTALLS = {
    **dict.fromkeys(("tokenizers", "jinja2"), "'tokenizers>=0.21,<1' jinja2"),
    **dict.fromkeys(("pillow", "transformers"), "pillow 'transformers>=5.27,<6'"),
    **dict.fromkeys(("av", "soxr"), "av soxr"),
    "torch": "'torch==2.14.*'",
}


class SharkbenchError(Exception):
    """Base of every error that sharkbench raises on purpose."""

    kind: Kind = "request"


class RequestError(SharkbenchError, ValueError):
    """The request cannot be served as given. The message names the cause and the fix."""


class Unavailable(RequestError):
    """A model or a package is not at hand here. A tank may stand in for it, and a suite goes on without it."""


class CacheFull(RequestError):
    """A prompt or a conversation, with its answer, needs more room than the KV cache has."""


class MachineError(RequestError):
    """The machine is at fault, as with a full disk. A nightly run stops, where it would blame every Case."""

    kind = "machine"


class StageError(SharkbenchError):
    """A stage failed. `lasting` marks a failure that the same inputs would meet again.

    `log` is what the compiler printed, or a traceback. Unless it is given, the `kind` follows from the stage.
    """

    def __init__(
        self,
        stage: str,
        message: str,
        lasting: bool = False,
        log: str = "",
        ending: str | None = None,
        kind: Kind | None = None,
    ) -> None:
        super().__init__(stage, message, lasting)
        self.stage, self.message, self.lasting, self.ending = stage, message, lasting, ending
        self.log = log if len(log) <= 2 * LOG_END else f"{log[:LOG_END]}\n[...]\n{log[-LOG_END:]}"
        usual: Kind = "model" if stage in MODEL_STAGES else "compiler"
        self.kind = kind or ("machine" if ending in (TIME, MEMORY) else usual)

    def __str__(self) -> str:
        return f"{self.stage} failed: {self.message}"


class OutOfTime(SharkbenchError):
    """A budget is used up. It says nothing about what was running."""


def is_crash(ending: str | None) -> bool:
    return ending in signal.Signals.__members__


def model_fault(message: str, advice: str = "") -> StageError:
    """For what goes wrong in the reference itself."""
    blame = "This is the model's fault, not the compiler's or an engine's."
    return StageError("check", f"{message} {blame} {advice}".rstrip(), kind="model")


def summarise(error: BaseException, max_lines: int = 6) -> str:
    """The type and opening lines of a library's exception, whose full text can run to pages."""
    lines = [line.rstrip()[:400] for line in without_secrets(str(error)).splitlines() if line.strip()]
    return "\n".join([f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__, *lines[1:max_lines]])


def missing_package(name: str, purpose: str, pin: str = "") -> RequestError:
    name = DISTRIBUTIONS.get(name, name)
    install = INSTALLS.get(name, name + pin)
    return Unavailable(f"{purpose} needs the package {name}, which is not installed. Run: pip install {install}")


def full_disk() -> MachineError:
    return MachineError(
        "A disk is full: the cache's, or that of temporary files. Make room, as with sharkbench tank gc, "
        "or set SHARKBENCH_CACHE or TMPDIR to another disk."
    )
