"""The register tile of the product kernel, chosen by CPU features."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Tile:
    """`rows` by `vectors` accumulators. They, one row of weights and one broadcast must fit in registers."""

    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


# Widest first.
TILES = {
    "avx512f": Tile(rows=6, vectors=4, lanes=16),
    "avx": Tile(rows=6, vectors=2, lanes=8),
    "neon": Tile(rows=6, vectors=4, lanes=4),
}
BASELINE_TILE = Tile(rows=4, vectors=2, lanes=4)


def tile_for(features: Collection[str]) -> Tile:
    return next((tile for feature, tile in TILES.items() if feature in features), BASELINE_TILE)
