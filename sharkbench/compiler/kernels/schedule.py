"""The sizes that kernels are generated with: chosen by CPU features, and open to `tune`."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

# Each row of a tile takes a general register for its address, and x86 has 16.
MAX_TILE_ROWS = 12


@dataclass(frozen=True)
class Tile:
    """`rows` by `vectors` accumulators."""

    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def offsets(self) -> range:
        """Where each vector starts in a row."""
        return range(0, self.columns, self.lanes)


@dataclass(frozen=True)
class Schedule:
    lanes: int
    registers: int
    # The width of a matmul's tile, and so of a panel of weights.
    vectors: int
    unroll: int = 4
    # A panel is used in slices of at most this many floats, while the next slice is prefetched.
    slice_floats: int = 16_384
    # Enough rows to pay for reading a panel from memory, and few enough for their inputs to stay in cache.
    block_rows: int = 144
    # Multiply-adds. Workgroups are large enough to hide their scheduling, and small enough to finish together.
    workgroup_work: int = 2_000_000
    # A small matmul is cut finer, so that every thread has work.
    min_workgroups: int = 12
    # Threads take workgroups in turn, so a thread's next one is about this far on. Its first slice is prefetched.
    lookahead: int = 2
    # For a GEMV: the panels read at once, how far ahead, and the least weights that earn a thread one more workgroup.
    streams: int = 4
    prefetch_bytes: int = 256
    workgroup_bytes: int = 2_097_152
    # How many integer products one instruction sums in a lane: 4 of bytes, 2 of 16 bits, or 0 for no such instruction.
    dot: int = 0
    # The same, of signed bytes with signed bytes.
    signed_dot: int = 0

    def tile(self, vectors: int) -> Tile:
        """The tallest tile that leaves registers for one row of weights, a broadcast and a spare."""
        return Tile(min((self.registers - vectors - 2) // vectors, MAX_TILE_ROWS), vectors, self.lanes)

    def tile_for(self, columns: int) -> Tile:
        """Narrower than usual where that saves more on a part-filled panel than it costs in loads."""

        def cost(tile: Tile) -> float:
            loads_per_multiply = 1 / tile.rows + 1 / tile.vectors
            return math.ceil(columns / tile.columns) * tile.columns * (1 + loads_per_multiply**2 / 2)

        return min(map(self.tile, range(self.vectors, 0, -1)), key=cost)


# Widest first.
SCHEDULES = {
    "avx512f": Schedule(lanes=16, registers=32, vectors=4, prefetch_bytes=2048),
    "avx": Schedule(lanes=8, registers=16, vectors=2),
    "neon": Schedule(lanes=4, registers=32, vectors=4),
}
# Without fused multiply-add, each product needs a register as well.
BASELINE_SCHEDULE = Schedule(lanes=4, registers=14, vectors=2)
# By lanes and `dot`, the feature that has the instruction. The better comes first.
DOT_FEATURES = {(16, 4): "avx512vnni", (16, 2): "avx512bw", (8, 4): "avxvnni", (8, 2): "avx2", (4, 2): "sse2"}


def schedule_for(features: Collection[str]) -> Schedule:
    schedule = next((schedule for feature, schedule in SCHEDULES.items() if feature in features), BASELINE_SCHEDULE)
    dots = (dot for (lanes, dot), feature in DOT_FEATURES.items() if lanes == schedule.lanes and feature in features)
    return replace(schedule, dot=next(dots, 0), signed_dot=4 * ("dotprod" in features))
