"""Which instructions this CPU has, by LLVM's names."""

import platform
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_SAME_NAME = (
    "sse2 ssse3 sse4a popcnt avx avx2 fma fma4 xop f16c bmi2 movbe gfni avx512f avx512cd avx512vl avx512dq "
    "avx512bw avx512ifma avx512vbmi sve sve2 i8mm bf16 sme"
)
# The features that generated code can use, from LLVM's name to Linux's.
LINUX_NAMES = {name: name for name in _SAME_NAME.split()} | {
    "sse3": "pni",
    "sse4.1": "sse4_1",
    "sse4.2": "sse4_2",
    "bmi": "bmi1",
    "lzcnt": "abm",
    "avxvnni": "avx_vnni",
    "avx512vnni": "avx512_vnni",
    "avx512vbmi2": "avx512_vbmi2",
    "avx512bitalg": "avx512_bitalg",
    "avx512vpopcntdq": "avx512_vpopcntdq",
    "avx512bf16": "avx512_bf16",
    "avx512fp16": "avx512_fp16",
    "amx-tile": "amx_tile",
    "amx-int8": "amx_int8",
    "amx-bf16": "amx_bf16",
    "neon": "asimd",
    "fullfp16": "asimdhp",
    "dotprod": "asimddp",
    "rdm": "asimdrdm",
    "lse": "atomics",
}


def architecture(name: str | None = None) -> str:
    name = (name or platform.machine()).lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


@cache
def _first_processor() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().split("\n\n")[0].splitlines() if path.exists() else []
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def cpu_name() -> str:
    return _first_processor().get("model name") or architecture()


def host_features() -> list[str]:
    flags = (_first_processor().get("flags") or _first_processor().get("Features", "")).split()
    return sorted(name for name, linux_name in LINUX_NAMES.items() if linux_name in flags)


def lacking(features: Iterable[str]) -> list[str]:
    return sorted(set(features) - set(host_features()))
