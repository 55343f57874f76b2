"""The versions of installed packages, read without importing them."""

from functools import cache
from importlib import metadata

from sharkbench.core.errors import missing_package

# ONNX Runtime's builds are separate distributions of one module.
ALTERNATIVES = {"onnxruntime": ("onnxruntime-gpu", "onnxruntime-openvino")}


@cache
def installed_version(package: str) -> str | None:
    for name in (package, *ALTERNATIVES.get(package, ())):
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def require(packages: tuple[str, ...], purpose: str) -> None:
    for package in packages:
        if installed_version(package) is None:
            raise missing_package(package, purpose)
