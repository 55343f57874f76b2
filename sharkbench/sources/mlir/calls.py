"""Matches arrays to the arguments and results of an MLIR file's functions."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from sharkbench.errors import RequestError
from sharkbench.sources.mlir.data import INPUT, OUTPUT, Given
from sharkbench.sources.mlir.functions import Function, Port
from sharkbench.text import counted, some_of

# Among several functions, these need not be named.
USUAL_NAMES = ("main", "forward")
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


@dataclass(frozen=True)
class Call:
    """`saved_types` are those that the expected outputs had in their files."""

    function: Function
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    saved_types: list[str]


def calls_of(functions: list[Function], arrays: list[Given], file: str) -> list[Call]:
    """Without any expected output there is none, though the inputs must still fit."""
    sets: dict[tuple[Function, str], list[Given]] = {}
    for each in arrays:
        sets.setdefault(_owner(functions, each, file), []).append(each)
    is_checked, calls = any(each.role == OUTPUT for each in arrays), []
    for (function, label), own in sorted(sets.items(), key=lambda item: (functions.index(item[0][0]), item[0][1])):
        title = f"@{function.name} of {file}" + f", in the set {label}," * bool(label)
        if function.obstacle:
            raise RequestError(f"{title} {function.obstacle}. To only compile it, take its data away.")
        inputs = [_fitted(*pair, title) for pair in _paired(own, INPUT, function.inputs, title)]
        if is_checked:
            pairs = _paired(own, OUTPUT, function.outputs, title)
            outputs = [_fitted(*pair, title) for pair in pairs]
            calls += [Call(function, inputs, outputs, [each.array.dtype.name for each, _ in pairs])] * bool(outputs)
    return calls


def _owner(functions: list[Function], given: Given, file: str) -> tuple[Function, str]:
    """The function that it is for, and the name of its set."""
    by_name, (start, _, end) = {each.name: each for each in functions}, given.prefix.rpartition(".")
    if given.prefix in by_name:
        return by_name[given.prefix], ""
    if start in by_name:
        return by_name[start], end
    if not functions:
        raise RequestError(f"{file} has no public function to take {given.origin}. Make one public, or move that away.")
    usual = functions if len(functions) == 1 else [by_name[name] for name in USUAL_NAMES if name in by_name]
    if usual and (not given.prefix or given.prefix.isdecimal()):
        return usual[0], given.prefix
    raise RequestError(
        f"{given.origin} names none of the functions of {file}: {some_of(list(by_name), 8)}. "
        f"Put one before it, as in {functions[0].name}.{given.role}{given.index}."
    )


def _paired(own: list[Given], role: str, ports: tuple[Port, ...], title: str) -> list[tuple[Given, Port]]:
    by_index: dict[int, Given] = {}
    has = f"{title} has {counted(len(ports), role)}"
    for each in (each for each in own if each.role == role):
        if (first := by_index.setdefault(each.index, each)) is not each:
            raise RequestError(f"{first.origin} and {each.origin} are both {role}{each.index}. Take one away.")
        if each.index >= len(ports):
            raise RequestError(f"{has}, and {each.origin} is numbered past that. Number them from 0, or drop it.")
    if missing := [index for index in range(len(ports)) if index not in by_index]:
        raise RequestError(f"{has}, and {role}{missing[0]} is missing. Add it, as a {ports[missing[0]].text}.")
    return [(by_index[index], port) for index, port in enumerate(ports)]


def _fitted(given: Given, port: Port, title: str) -> np.ndarray:
    wanted = f"{given.role}{given.index} of {title.removesuffix(',')} is {port.text}"
    array = _from_bytes(given, port, wanted) if given.is_raw else given.array
    if array.dtype.kind == "V" and array.itemsize == 2 and not array.dtype.names:  # How numpy saves a bfloat16.
        array = array.view(BFLOAT16)
    if array.dtype.kind not in "biufc" and array.dtype != BFLOAT16:
        raise RequestError(f"{given.origin} holds {array.dtype}, and {wanted}. Save numbers in it.")
    if port.shape is not None and not _fits(array.shape, port.shape):
        raise RequestError(f"{given.origin} has shape {list(array.shape)}, and {wanted}. Save it in that shape.")
    array, dtype = array.astype(array.dtype.newbyteorder("="), copy=False), np.dtype(port.dtype or array.dtype.name)
    if (converted := _converted(array, dtype, may_round=given.role == OUTPUT)) is None:
        name = "ml_dtypes.bfloat16" if dtype == BFLOAT16 else f'"{dtype}"'
        raise RequestError(f"{given.origin} holds {array.dtype}, and {wanted}. Save it with .astype({name}).")
    return np.asarray(converted, order="C")


def _fits(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    return len(shape) == len(wanted) and all(own in (size, None) for size, own in zip(shape, wanted, strict=True))


def _converted(array: np.ndarray, dtype: np.dtype, may_round: bool) -> np.ndarray | None:
    """Another width is taken if no value changes. Expected outputs may be more precise than the function's."""
    kinds = [{"b": "i", "u": "i", "V": "f"}.get(each.kind, each.kind) for each in (array.dtype, dtype)]
    if {array.dtype.kind, dtype.kind} <= {"i", "u"} and array.itemsize == dtype.itemsize:
        return array.view(dtype)  # IREE writes the bits, and may not know their sign.
    if kinds[0] != kinds[1]:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(dtype, copy=False)
        back = converted.astype(array.dtype, copy=False)
        is_same = (converted == array) if kinds[0] == "i" else (back == array) | (array != array)
    return converted if is_same.all() or (may_round and kinds[0] != "i") else None


def _from_bytes(given: Given, port: Port, wanted: str) -> np.ndarray:
    if port.dtype is None or port.shape is None or port.shape.count(None) > 1:
        raise RequestError(f"{given.origin} does not tell its shape, and {wanted}. Save it as an .npy file.")
    size = math.prod(each for each in port.shape if each is not None) * np.dtype(port.dtype).itemsize
    if given.array.size != size and not (None in port.shape and size and given.array.size % size == 0):
        raise RequestError(f"{given.origin} has {given.array.size} bytes, and {wanted}. Write it again.")
    return given.array.view(port.dtype).reshape([-1 if each is None else each for each in port.shape])
