"""A linear layer with very few rows, as in decoding. Its time goes into reading the weights, once."""

from typing import TYPE_CHECKING

from sharkbench.compiler.kernels.emitter import share
from sharkbench.compiler.kernels.epilogue import store_finished
from sharkbench.compiler.kernels.microkernel import multiply_add
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.compiler.kernels.sizes import pieces_of
from sharkbench.compiler.kernels.values import Index, Size, Vector
from sharkbench.compiler.kernels.words import Words
from sharkbench.compiler.packing import WORD_BYTES

if TYPE_CHECKING:
    from sharkbench.compiler.kernels.product import Product


def write_thin_product(product: "Product", name: str, schedule: Schedule) -> str:
    rows, columns = product.result
    tile, packing = schedule.tile_for(columns), product.packing(schedule)
    panels, depth, _ = packing.packed_shape
    # Several panels at once draw more from memory, and give sums enough that none waits for its last addition.
    most = min(schedule.streams, tile.rows // rows, max(panels // schedule.min_workgroups, 1))
    streams = next(count for count in range(most, 0, -1) if panels % count == 0 or panels > 64 * count)
    bundles = pieces_of(panels, streams)
    bundle_bytes = streams * depth * tile.columns * packing.item_bytes
    workgroups = max(
        min(bundles, schedule.min_workgroups), bundles // pieces_of(schedule.workgroup_bytes, bundle_bytes)
    )

    # Where four weights share a word, a round takes one row of words.
    per_item = WORD_BYTES if packing.channels else 1
    unroll, lanes = WORD_BYTES if packing.channels else schedule.unroll, range(0, tile.columns, tile.lanes)
    emit = product.emitter(schedule)
    x, weight = emit.buffers["x"], emit.buffers["weight"]
    waiting = emit.scratch(rows * streams * tile.columns)
    for bundle in emit.loop(*share(emit.workgroup, bundles, workgroups)):
        # Each stream goes on where it stopped. One that has run out repeats the last panel, and stores nothing.
        starts = [(bundle + stream * bundles).at_most(panels - 1) * (depth * tile.columns) for stream in range(streams)]

        def weights(step: Size, starts: list[Index] = starts) -> list[Vector]:
            if not packing.channels:
                return [weight.load(start + step * tile.columns + lane) for start in starts for lane in lanes]
            assert isinstance(step, Index)
            at = (step - step.offset) * (tile.columns // per_item)
            return [Words.load(weight, start + at + lane).byte(step.offset) for start in starts for lane in lanes]

        def prefetch(step: Index, starts: list[Index] = starts) -> None:
            at = step * (tile.columns // per_item) + schedule.prefetch_bytes // packing.item_bytes
            for start in starts:
                weight.prefetch_span(start + at, unroll * tile.columns // per_item)

        sums = multiply_add(
            emit,
            [emit.vector(0.0)] * (rows * streams * tile.vectors),
            product.x[1],
            unroll,
            lambda step: (x.broadcast(step + row * product.x[1]) for row in range(rows)),
            weights,
            prefetch,
        )
        for number, value in enumerate(sums):
            waiting.store(number * tile.lanes, value)
        for slot in emit.loop(0, rows * streams):
            row, stream = divmod(slot, streams)
            first = (bundle + stream * bundles) * tile.columns
            for column in emit.loop(first, (first + tile.columns).at_most(columns), tile.lanes):
                value = waiting.load(slot * tile.columns + column - first)
                for count in emit.extent(column, columns, tile.lanes):
                    store_finished(emit, value, product.activation, row * columns, column, count)
    return emit.finish(name, workgroups)
