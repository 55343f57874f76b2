"""The versions of installed packages, read without importing them."""

from functools import cache
from importlib import metadata

from sharkbench.errors import missing_package

# Builds that are separate distributions of one module.
ALTERNATIVES = {"onnxruntime": ("onnxruntime-gpu", "onnxruntime-openvino"), "tensorflow": ("tensorflow-cpu",)}
# ONNX Runtime's share their files, so removing one breaks the other, and whichever came last is the one that runs.
ONNX_RUNTIME_GPU_FIX = "Run: pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu"


@cache
def installed_version(package: str) -> str | None:
    return next(map(metadata.version, installed_builds(package)), None)


def installed_builds(package: str) -> list[str]:
    def is_there(name: str) -> bool:
        try:
            return bool(metadata.version(name))
        except metadata.PackageNotFoundError:
            return False

    return list(filter(is_there, (package, *ALTERNATIVES.get(package, ()))))


def require(packages: tuple[str, ...], purpose: str) -> None:
    for package in packages:
        if installed_version(package) is None:
            raise missing_package(package, purpose)


def versions(*packages: str) -> dict[str, str | None]:
    return {package: installed_version(package) for package in packages}
