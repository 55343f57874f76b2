"""What each worker of a step would import late, so that their fork server does it once."""

from collections.abc import Callable
from typing import Any

WARM_EXPORT = "sharkbench.workers.warm_export"
# By the kind of step, and by the start of an import that it asks for. "" stands for any.
PRELOADS = {
    ("", "transformers."): ("sharkbench.sources.checkpoint.loading", "transformers.processing_utils"),
    ("config", "transformers."): (
        "sharkbench.sources.checkpoint.preprocessing",
        "transformers.models.auto.tokenization_auto",
    ),
    ("inspection", "transformers."): ("transformers.generation.utils", "transformers.modeling_layers"),
    ("golden", "torch"): ("sharkbench.sources.modules.loading", "sharkbench.scenarios.forward.golden"),
    ("program", ""): ("iree.runtime", "sharkbench.artifacts.writing"),
    ("program", "torch"): (WARM_EXPORT, "sharkbench.frontend.lower"),
    ("onnx", "torch"): (
        WARM_EXPORT,
        "sharkbench.builds.onnx.fusions",
        "torch.onnx._internal.exporter._compat",
        "torch.onnx._internal.exporter._torchlib.ops",
        "onnxscript.function_libs.torch_lib.ops",
    ),
}


def with_preloads(imports: tuple[str, ...], function: Callable[..., Any], kind: str | None = None) -> tuple[str, ...]:
    """They include the function's module if that is ours. Anyone else's might compute as it is imported."""
    more = [function.__module__] if function.__module__.startswith("sharkbench.") else []
    for (wanted, start), names in PRELOADS.items():
        if kind and wanted in ("", kind) and any(each.startswith(start) for each in (*imports, "")):
            more += names
    return (*imports, *more)
