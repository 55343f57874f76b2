"""Imports OpenVINO without its telemetry, which otherwise reports the import itself."""

import sys

# OpenVINO falls back to a stub where this package is missing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

__all__ = ["openvino"]
