"""The arguments with which IREE's command-line tools call an Artifact, from inside its folder."""

from sharkbench.core.archive import SCOPE, WEIGHTS_FILE
from sharkbench.core.manifest import MODULE_FILE

CPU_DRIVER = "local-task"


def call_arguments(function: str, inputs: list[str], driver: str) -> list[str]:
    return [
        f"--device={driver}",
        f"--module={MODULE_FILE}",
        f"--parameters={SCOPE}={WEIGHTS_FILE}",
        f"--function={function}",
        *(f"--input={each}" for each in inputs),
    ]
