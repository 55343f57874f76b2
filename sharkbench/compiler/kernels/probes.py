"""Two kernels that do nothing but multiply-add, and nothing but read. Their speeds are the machine's limits."""

import math

from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.kernels.sizes import TensorType, tensor_type

WORKGROUPS, ROUNDS = 512, 16_384
# Larger than any cache that a few cores reach. Several streams at once draw more from memory than one.
READ_SHAPE, STREAMS = (WORKGROUPS, 262_144), 4
READ_BYTES = 4 * math.prod(READ_SHAPE)


def multiply_flops(schedule: Schedule) -> int:
    return 2 * WORKGROUPS * ROUNDS * _chains(schedule) * schedule.lanes


def probe_module(schedule: Schedule) -> str:
    """Its function `forward` takes an array of READ_SHAPE, and dispatches `read` and then `multiply`."""
    large, small = tensor_type(READ_SHAPE), tensor_type((WORKGROUPS, schedule.lanes))
    return f"""{_read(schedule)}{_multiply(schedule)}
util.func public @forward(%x: {large}) -> {small} {{
  %sums = util.call @read(%x) : ({large}) -> {small}
  %result = util.call @multiply(%sums) : ({small}) -> {small}
  util.return %result : {small}
}}
"""


def _chains(schedule: Schedule) -> int:
    return schedule.registers * 3 // 4


def _read(schedule: Schedule) -> str:
    emit = Emitter(schedule.lanes, [TensorType("x", READ_SHAPE)], [TensorType("sums", (WORKGROUPS, schedule.lanes))])
    start, length = emit.grid(WORKGROUPS)[0] * READ_SHAPE[1], READ_SHAPE[1] // STREAMS
    first, *others = emit.fold(
        start,
        start + length,
        [0.0] * STREAMS,
        lambda at, sums: [total + emit["x"].load(at + stream * length) for stream, total in enumerate(sums)],
        emit.lanes,
    )
    emit["result"].store(emit.workgroup * emit.lanes, sum(others, first))
    return emit.finish("read")


def _multiply(schedule: Schedule) -> str:
    emit = Emitter(schedule.lanes, [sums := TensorType("x", (WORKGROUPS, schedule.lanes))], [sums])
    x = emit["x"].load(emit.grid(WORKGROUPS)[0] * emit.lanes)
    starts = [x + chain for chain in range(_chains(schedule))]
    first, *others = emit.fold(0, ROUNDS, starts, lambda _, values: [value.fma(0.5, x) for value in values])
    emit["result"].store(emit.workgroup * emit.lanes, sum(others, first))
    return emit.finish("multiply")
