"""Finds out what works on this machine, and what would mend the rest."""

import importlib
import platform
import shutil
from dataclasses import dataclass

from sharkbench.compiler.target import EXAMPLES, compile_flags, resolve_target
from sharkbench.core.case import GPUS
from sharkbench.engines.cuda import torch_obstacle
from sharkbench.engines.ort_session import cuda_obstacle
from sharkbench.engines.torch_compile import cpp_compiler
from sharkbench.errors import SharkbenchError
from sharkbench.machine import cpu
from sharkbench.machine.packages import ONNX_RUNTIME_GPU_FIX, installed_builds, installed_version
from sharkbench.pipeline.run import Run, open_run
from sharkbench.request.settings import Settings
from sharkbench.runtime.compatibility import RUNTIME_PACKAGE
from sharkbench.runtime.device import HOW_TO_GET, create_device, listed
from sharkbench.toolchains.compiler import COMPILER_PACKAGE, installed_toolchain

# Each package's module, and what needs it.
PACKAGES = {
    RUNTIME_PACKAGE: ("iree.runtime", "running Artifacts"),
    COMPILER_PACKAGE: ("iree.compiler.ir", "compiling"),
    "torch": ("torch", "loading models"),
    "transformers": ("transformers.modeling_utils", "loading checkpoints"),
    "huggingface-hub": ("huggingface_hub", "models from the Hub"),
    "peft": ("peft", "adapters"),
    "tokenizers": ("tokenizers", "run"),
    "jinja2": ("jinja2", "run"),
    "pillow": ("PIL.Image", "run --image"),
    "charset-normalizer": ("charset_normalizer", "files that are not UTF-8"),
    "av": ("av", "run --audio"),
    "soxr": ("soxr", "run --audio"),
    "onnxruntime": ("onnxruntime", "the ort engine"),
    "onnx": ("onnx", "the ort engine"),
    "onnxscript": ("onnxscript", "the ort engine"),
    "scipy": ("scipy.special", "intervals"),
    "cloudpickle": ("cloudpickle", "modules passed from Python"),
    "nvidia-ml-py": ("pynvml", "a GPU's memory"),
}
CUDA_BASELINES = {"torch": torch_obstacle, "onnxruntime": cuda_obstacle}


@dataclass(frozen=True)
class Diagnosis:
    """There is a problem if there is a `fix`."""

    subject: str
    state: str
    fix: str | None = None


def diagnose() -> list[Diagnosis]:
    with open_run(Settings(timeout=300)) as run:
        free = shutil.disk_usage(run.cache.root).free
        return [
            Diagnosis("sharkbench", f"{installed_version('sharkbench')}, on Python {platform.python_version()}"),
            *_packages(run),
            *_iree(run),
            *_optional_engines(),
            *_gpus(run),
            Diagnosis("cpu", f"{cpu.cpu_name()}, {run.threads} usable cores, with {' '.join(cpu.host_features())}"),
            Diagnosis("memory", f"{run.memory_bytes / 1e9:.1f} GB free"),
            Diagnosis("cache", f"{run.cache.root}, {free / 1e9:.0f} GB free"),
        ]


def _packages(run: Run) -> list[Diagnosis]:
    """Really imports each, since an installed package can still be broken."""
    found = []
    worker = run.pool.worker((), "load")
    for package, (module, purpose) in PACKAGES.items():
        version = installed_version(package)
        if version is None:
            found.append(Diagnosis(package, f"missing, and needed for {purpose}", f"Run: pip install {package}"))
            continue
        try:
            worker.call("load", importlib.import_module, module, keep=True)
            found.append(Diagnosis(package, version))
        except SharkbenchError as error:
            fix = f"Run: pip install --force-reinstall {package}=={version}"
            found.append(Diagnosis(package, f"{version} does not import ({error})", fix))
            worker.close()
            worker = run.pool.worker((), "load")
    worker.close()
    return found


def _gpus(run: Run) -> list[Diagnosis]:
    """A missing GPU is no problem. One that a baseline cannot use is."""
    found, builds = [], installed_builds("onnxruntime")
    if len(builds) > 1:
        state = f"{' and '.join(builds)} are both installed, and overwrite each other's files"
        found.append(Diagnosis("onnxruntime builds", state, ONNX_RUNTIME_GPU_FIX))
    for target in GPUS if installed_version(RUNTIME_PACKAGE) else ():
        try:
            devices = run.devices(target)
        except SharkbenchError as error:
            found.append(Diagnosis(f"target {target}", str(error), f"To mend it, {HOW_TO_GET[target]}."))
            continue
        absent = f"no device, so it can only be compiled for, as in {EXAMPLES[target]}; to run it, {HOW_TO_GET[target]}"
        found.append(Diagnosis(f"target {target}", listed(devices) or absent))
        for package, obstacle in CUDA_BASELINES.items() if target == "cuda" and devices else ():
            try:
                reason = run.ask((package,), obstacle, devices[0]) if installed_version(package) else "it is missing"
            except SharkbenchError as error:
                reason = str(error)
            found.append(
                Diagnosis(
                    f"{package} on cuda",
                    "would run on the CPU" if reason else "works",
                    reason and f"That is because {reason}",
                )
            )
    return found


def _optional_engines() -> list[Diagnosis]:
    """Their absence is no problem, since they run only when asked for."""
    return [
        *(
            Diagnosis(name, installed_version(name) or f"absent; for that engine, run: pip install {name}")
            for name in ("openvino", "tensorflow")
        ),
        Diagnosis(
            "torch-tensorrt",
            installed_version("torch-tensorrt") or "absent; for the tensorrt engine, install the extra [tensorrt]",
        ),
        *(
            Diagnosis(name, installed_version(name) or f"absent; for its models, run: pip install {name}")
            for name in ("timm", "diffusers")
        ),
        Diagnosis("c++ compiler", shutil.which(cpp_compiler()) or "absent; for the torch-compile engine, install g++"),
    ]


def _iree(run: Run) -> list[Diagnosis]:
    compiler, runtime = installed_version(COMPILER_PACKAGE), installed_version(RUNTIME_PACKAGE)
    if not (compiler and runtime):
        return []
    if compiler != runtime:
        state = f"the compiler is {compiler} and the runtime is {runtime}"
        return [Diagnosis("target cpu", state, f"Run: pip install {RUNTIME_PACKAGE}=={compiler}")]
    try:
        target = resolve_target(installed_toolchain(), compile_flags("tuned", ()))
        with run.pool.worker((), "run") as worker:
            worker.call("run", create_device, run.threads, keep=True)
    except SharkbenchError as error:
        return [
            Diagnosis(
                "target cpu",
                str(error),
                f"Run: pip install --force-reinstall {COMPILER_PACKAGE} {RUNTIME_PACKAGE}",
            )
        ]
    return [Diagnosis("target cpu", f"compiles for {target.cpu} ({target.architecture}), and the device opens")]
