"""The changes that `tune` tries, one at a time. The likelier gains come first, since the budget may end the list."""

from collections.abc import Collection, Mapping
from itertools import chain, zip_longest

from sharkbench.core.recipe import Tuning

# The rewrites that trade one cost for another. The rest only remove work.
DOUBTFUL_REWRITES = ("conv_as_winograd", "fuse_attention", "slide_depthwise", "fuse_layer_norm", "fuse_activation")
FLAGS = (
    "--iree-opt-data-tiling=false",
    "--iree-dispatch-creation-enable-aggressive-fusion=true",
    "--iree-stream-partitioning-favor=max-concurrency",
    "--iree-llvmcpu-loop-unrolling=true",
)


def changes(schedule: Mapping[str, int], applied_rewrites: Collection[str], threads: int) -> list[Tuning]:
    """Around the defaults, which `schedule` holds."""
    sizes = [
        ("vectors", schedule["vectors"] - 1),
        ("block_rows", schedule["block_rows"] // 2),
        ("min_workgroups", schedule["min_workgroups"] * max(threads // 2, 2)),
        ("slice_floats", schedule["slice_floats"] // 4),
        ("lookahead", threads),
        ("vectors", schedule["vectors"] + 1),
        ("unroll", schedule["unroll"] * 2),
        ("workgroup_work", schedule["workgroup_work"] * 4),
        ("block_rows", schedule["block_rows"] * 4 // 3),
        ("slice_floats", schedule["slice_floats"] * 4),
        ("unroll", schedule["unroll"] // 2),
        ("workgroup_work", schedule["workgroup_work"] // 4),
    ]
    tiles = [Tuning(schedule={name: value}) for name, value in sizes if value not in (0, schedule[name])]
    rewrites = [Tuning((name,)) for name in DOUBTFUL_REWRITES if name in applied_rewrites]
    flags = [Tuning(flags=(flag,)) for flag in FLAGS]
    return [change for change in chain(*zip_longest(tiles[::2], tiles[1::2], rewrites, flags)) if change]
