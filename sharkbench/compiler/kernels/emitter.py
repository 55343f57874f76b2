"""Writes hand-scheduled kernels as MLIR text, for the stock compiler to take as they are.

Loops and branches are generators: the body of a Python `for` runs once for each piece of code that is written.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import TypeVar

from sharkbench.compiler.kernels.buffer import HELD_AS, Buffer
from sharkbench.compiler.kernels.sizes import Dynamic, Extent, TensorType, least, pieces_of, tensor_type
from sharkbench.compiler.kernels.values import Body, Condition, Index, Operand, Size, Vector, Words

T = TypeVar("T")
V = TypeVar("V", Vector, Words)
# A worker of IREE's has 128 KiB of stack.
STACK_BYTES = 65_536
# IREE's threads claim this many workgroups at once, which would leave some idle at the end of a dispatch.
# So only the first of each claim has work.
RESERVATION = 8
# This many floats hide the scheduling of a workgroup.
WORKGROUP_FLOATS = 4096
# And this many let the CPU's prefetchers get up to speed, on a tensor that is in no cache.
STREAMED_FLOATS = 32_768
# Asked once, at load. If each call asked, IREE would record its commands again each time.
THREADS_GLOBAL = """
util.global private @{name}_threads : index
util.initializer {{
  %first = arith.constant 0 : index
  %device = hal.devices.get %first : !hal.device
  %is_known, %count = hal.device.query<%device : !hal.device> key("hal.dispatch" :: "concurrency") : i1, i32 = 1 : i32
  %threads = arith.index_cast %count : i32 to index
  util.global.store %threads, @{name}_threads : index
  util.return
}}"""


class Emitter(Body):
    """The body of one workgroup. `emit["x"]` is the buffer of an input, or of "result", "result1" and so on.

    The results may be `in_place` of some inputs. `size_count` dynamic sizes come before the operands.
    """

    def __init__(
        self,
        lanes: int,
        inputs: list[TensorType],
        results: list[TensorType],
        in_place: tuple[str, ...] = (),
        size_count: int = 0,
    ) -> None:
        super().__init__(lanes)
        self._in_place, self._size_names = in_place, [f"%size{number}" for number in range(size_count)]
        self._inputs = [each.name for each in inputs]
        self._results = list(in_place) or [f"result{number or ''}" for number in range(len(results))]
        self._tensors = {each.name: each for each in inputs} | dict(zip(self._results, results, strict=True))
        self.buffers = {}
        for name, each in self._tensors.items():
            size = size if isinstance(size := math.prod(each.shape), int) else "?"
            # Operands are slices of larger allocations: without the dynamic offset, reads go astray.
            type_ = f"memref<{size}x{HELD_AS.get(each.element, each.element)}, strided<[1], offset: ?>>"
            self.buffers[name] = Buffer(self, f"%{name}", type_, each.element)
        self.workgroups: Extent = 1
        self._id = Index(self, self.value("stream.dispatch.workgroup.id[0] : index"))
        self.workgroup = self._id // RESERVATION
        self.preamble, self.lines = self.lines, []

    def __getitem__(self, name: str) -> Buffer:
        return self.buffers[self._results[0] if name == "result" else name]

    def grid(self, *counts: Extent) -> list[Index]:
        """Dispatches a grid of workgroups, and gives this one's place along each axis."""
        self.workgroups, places = reduce(operator.mul, counts), [self.workgroup]
        for count in reversed(counts[1:]):
            places[:1] = divmod(places[0], count)
        return places

    def dispatched(self, workgroups: Extent) -> Index:
        """Dispatches a number of workgroups that may depend on THREADS, and gives that number."""
        self.workgroups = workgroups
        return Index(self, self.value("stream.dispatch.workgroup.count[0] : index")) // RESERVATION

    def shared(self, items: Extent, workgroups: Extent) -> Iterator[Index]:
        """Dispatches so many workgroups, and loops over this one's share of the items."""
        self.workgroups = workgroups
        return self.loop(*share(self.workgroup, items, workgroups))

    def streamed(self, items: Extent, floats_each: int) -> Iterator[Index]:
        """The same, for a kernel that does little with each float."""
        return self.shared(items, least(items, pieces_of(items * floats_each, WORKGROUP_FLOATS)))

    def flat_spans(self, total: int) -> Iterator[tuple[Index, int]]:
        """Dispatches workgroups over so many floats, and gives the `spans` of this one's share."""
        first = self.grid(pieces_of(total, STREAMED_FLOATS))[0] * STREAMED_FLOATS
        for start in self.loop(first, (first + STREAMED_FLOATS).at_most(total), self.lanes):
            for count in self.extent(start, total, self.lanes):
                yield start, count

    def scratch(self, size: int, element: str = "f32") -> Buffer:
        """On the stack."""
        type_ = f"memref<{size}x{element}>"
        # In the generic form, since the short one differs between IREE's releases.
        properties = "<{alignment = 64 : i64, operandSegmentSizes = array<i32: 0, 0>}>"
        name = self.fresh()
        self.preamble.append(f'{name} = "memref.alloca"() {properties} : () -> {type_}')
        return Buffer(self, name, type_, element)

    def loop(self, start: Size, stop: Size, step: int = 1) -> Iterator[Index]:
        counter = self.fresh()
        self.lines.append(f"scf.for {counter} = {self._bounds(start, stop, step)} {{")
        yield Index(self, counter)
        self.lines.append("}")

    def fold(
        self,
        start: Size,
        stop: Size,
        initial: Sequence[Operand],
        body: Callable[[Index, list[Vector]], list[Vector]],
        step: int = 1,
    ) -> list[Vector]:
        return self.carry(start, stop, list(map(self.vector, initial)), body, step)

    def update_if(
        self, count: Index, values: list[Vector], change: Callable[[list[Vector]], list[Vector]]
    ) -> list[Vector]:
        """Unless `count` is 0. A loop of no turns or one makes a single branch, where selects make many."""
        return self.fold(0, count.at_most(1), values, lambda _, own: change(own))

    def carry(
        self, start: Size, stop: Size, initial: list[V], body: Callable[[Index, list[V]], list[V]], step: int = 1
    ) -> list[V]:
        """A loop that carries vectors from each iteration to the next."""
        result, counter, carried = self.fresh(), self.fresh(), [self.fresh() for _ in initial]
        kind, types = type(initial[0]), ", ".join(each.type for each in initial)
        bindings = ", ".join(f"{name} = {each.name}" for name, each in zip(carried, initial, strict=True))
        bounds = self._bounds(start, stop, step)
        self.lines.append(
            f"{result}:{len(initial)} = scf.for {counter} = {bounds} iter_args({bindings}) -> ({types}) {{"
        )
        updated = body(Index(self, counter), [kind(self, name) for name in carried])
        self.lines += [f"scf.yield {', '.join(each.name for each in updated)} : {types}", "}"]
        return [kind(self, f"{result}#{position}") for position in range(len(initial))]

    @contextmanager
    def when(self, condition: Condition) -> Iterator[None]:
        self.lines.append(f"scf.if {condition.name} {{")
        yield
        self.lines.append("}")

    def either(self, condition: Condition, then: T, otherwise: T) -> Iterator[T]:
        with self.when(condition):
            yield then
            self.lines.append("} else {")
            yield otherwise

    def extent(self, start: Index, total: int, width: int) -> Iterator[int]:
        """How much of a piece lies inside, where `total` is cut into pieces of `width`."""
        if total > width and total % width:
            yield from self.either(start < total - total % width, width, total % width)
        else:
            yield min(width, total)

    def spans(self, total: int, width: int = 0) -> Iterator[tuple[Index, int]]:
        """A loop in steps of `width`, or of one vector: where each starts, and how much of it lies inside."""
        for start in self.loop(0, total, width or self.lanes):
            for count in self.extent(start, total, width or self.lanes):
                yield start, count

    def even_pieces(self, first: Size, stop: Size, total: Extent, largest: int) -> Iterator[list[Index]]:
        """The items in some of the pieces of `total`. Sizes differ by one at most, so none is a runt.

        Code is written for two sizes. If a dynamic total gives a smaller piece, that repeats its last item.
        """
        pieces = (total + largest - 1) // largest
        for piece in self.loop(first, stop):
            start = even_start(piece, total, pieces)
            if isinstance(total, int):
                size, larger = divmod(total, pieces)
                for count in self.either(piece < larger, size + 1, size) if larger else [size]:
                    yield [start + item for item in range(count)]
                continue
            last = even_start(piece + 1, total, pieces) - 1
            for count in self.either(last - start > largest - 2, largest, max(largest - 1, 1)):
                yield [
                    (start + item).at_most(last) if item and count < largest else start + item for item in range(count)
                ]

    def finish(self, name: str) -> str:
        """The executable, and a function `name` that dispatches it on tensors."""
        work, self.lines = self.lines, []
        with self.when(self._id % RESERVATION < 1):
            self.lines += work
        host, grid, sizes = Body(0), Body(0), self._size_names
        types = {name: tensor_type(each.shape, each.element) for name, each in self._tensors.items()}
        shaped = {name: type_ + _dynamic_sizes(host, self._tensors[name].shape) for name, type_ in types.items()}
        result_types = ", ".join(types[name] for name in self._results)
        produced = ", ".join(f"%{name}" if self._in_place else shaped[name] for name in self._results)
        done = ", ".join(f"%done{number}" for number in range(len(self._results)))
        types, shaped = ({name: each[name] for name in self._inputs} for each in (types, shaped))
        has_work = least(math.prod(self._tensors[self._results[0]].shape), 1)
        counts = ", ".join(map(grid.index, (self.workgroups * has_work * RESERVATION, 1, 1)))
        declared, threads = [f"{size}: index" for size in sizes], ["%threads"] * grid.reads_threads
        host.preamble += [f"{each} = util.global.load immutable @{name}_threads : index" for each in threads]
        grid_parameters = ", ".join(f"{size}: index" for size in sizes + threads)
        bindings = [f"{buffer.name}_binding: !stream.binding" for buffer in self.buffers.values()]
        subspans = [
            f"{buffer.name} = stream.binding.subspan {buffer.name}_binding[{self.index(0)}] : !stream.binding"
            f" -> {buffer.type}{_dynamic_sizes(self, [math.prod(self._tensors[name].shape)])}"
            for name, buffer in self.buffers.items()
        ]
        grid_lines, host_lines = "\n".join(grid.opening()), "\n".join(host.opening())
        body = "\n".join([*self.opening(), *subspans, *self.lines])
        parameters = ", ".join([*declared, *(f"%{operand}: {type_}" for operand, type_ in types.items())])
        workload = f"[{', '.join(sizes + threads)}]" if sizes + threads else ""
        return f"""{THREADS_GLOBAL.format(name=name) * grid.reads_threads}
stream.executable private @{name}_executable {{
  stream.executable.export public @{name} workgroups({grid_parameters}) -> (index, index, index) {{
    {grid_lines}
    stream.return {counts} : index, index, index
  }}
  builtin.module {{
    func.func @{name}({", ".join(declared + bindings)}) {{
      {body}
      return
    }}
  }}
}}
util.func private @{name}({parameters}) -> ({result_types}) {{
  {host_lines}
  {done} = flow.dispatch @{name}_executable::@{name}{workload}({", ".join([*sizes, *(f"%{each}" for each in types)])})
    : ({", ".join([*["index"] * len(sizes), *shaped.values()])}) -> ({produced})
  util.return {done} : {result_types}
}}
"""

    def _bounds(self, start: Size, stop: Size, step: int) -> str:
        return f"{self.index(start)} to {self.index(stop)} step {self.index(step)}"


def even_start(piece: Index, total: Extent, pieces: Extent) -> Index:
    return piece * (total // pieces) + piece.at_most(total % pieces)


def share(piece: Index, total: Extent, pieces: Extent) -> tuple[Index, Index]:
    """Where one of the even pieces of `total` starts and stops."""
    return even_start(piece, total, pieces), even_start(piece + 1, total, pieces)


def _dynamic_sizes(body: Body, shape: Sequence[Extent]) -> str:
    names = [body.index(size) for size in shape if isinstance(size, Dynamic)]
    return f"{{{', '.join(names)}}}" if names else ""
