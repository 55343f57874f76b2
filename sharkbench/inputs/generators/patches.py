"""What tells a model of packed patches where each belongs. It sets the shapes inside, so it is fixed in the graph."""

from collections.abc import Callable
from typing import Any

from sharkbench.inputs.generators.base import Request
from sharkbench.inputs.generators.layouts import grid_of

# For one image, from its rows and columns.
STRUCTURE: dict[str, Callable[[int, int], Any]] = {
    **dict.fromkeys(("grid_thw", "image_grid_thw"), lambda rows, columns: [1, rows, columns]),
    "spatial_shapes": lambda rows, columns: [rows, columns],
    "pixel_position_ids": lambda rows, columns: [[x, y] for y in range(rows) for x in range(columns)],
    "merge_sizes": lambda rows, columns: 1,
}
# With these, each image has a row of its own.
BATCHED = ("spatial_shapes", "pixel_position_ids")


def structure_of(name: str, request: Request) -> list[Any]:
    return [STRUCTURE[name](*grid_of(request))] * request.batch_size
