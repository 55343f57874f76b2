"""An embedding lookup in a packed matrix, so that a table tied to the output layer is stored once."""

from dataclasses import dataclass

from sharkbench.compiler.kernels.emitter import tensor_type
from sharkbench.compiler.kernels.tiles import Tile
from sharkbench.compiler.packing import Packing


@dataclass(frozen=True)
class Lookup:
    table_shape: tuple[int, ...]
    ids_shape: tuple[int, ...]
    ids_element: str

    def packing(self, tile: Tile) -> Packing:
        return Packing(self.table_shape, tile.columns, 1)

    def emit(self, name: str, tile: Tile) -> str:
        rank = len(self.ids_shape)
        table = tensor_type(self.packing(tile).packed_shape)
        ids = tensor_type(self.ids_shape, self.ids_element)
        result = tensor_type((*self.ids_shape, self.table_shape[1]))
        dims = [f"d{dim}" for dim in range(rank + 1)]
        maps = [f"affine_map<({', '.join(dims)}) -> ({', '.join(dims[:count])})>" for count in (rank, rank + 1)]
        iterators = ", ".join(['"parallel"'] * len(dims))
        return f"""
util.func private @{name}(%table: {table}, %ids: {ids}) -> {result} {{
  %width = arith.constant {tile.columns} : index
  %empty = tensor.empty() : {result}
  %result = linalg.generic {{indexing_maps = [{", ".join(maps)}], iterator_types = [{iterators}]}}
      ins(%ids : {ids}) outs(%empty : {result}) {{
    ^bb0(%id: {self.ids_element}, %unused: f32):
      %row = arith.index_cast %id : {self.ids_element} to index
      %panel = arith.divui %row, %width : index
      %lane = arith.remui %row, %width : index
      %feature = linalg.index {rank} : index
      %value = tensor.extract %table[%panel, %feature, %lane] : {table}
      linalg.yield %value : f32
  }} -> {result}
  util.return %result : {result}
}}
"""
