"""An embedding lookup in a packed matrix, so that a table tied to the output layer is stored once."""

from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.sizes import tensor_type
from sharkbench.compiler.packing import Packing


class Lookup(Kernel):
    table: Packing

    def packings(self) -> dict[str, Packing]:
        return {"table": self.table}

    def emit(self, name: str) -> str:
        rank, element, id_type = len(self.result) - 1, self.table.element, self.operands["ids"].element
        ids, table, result = (tensor_type(each.shape, each.element) for each in (*self.inputs, self.output))
        read = f"%value = tensor.extract %table[%panel, %feature, %lane] : {table}"
        if self.table.channels:
            read = f"""%word_at = affine.apply affine_map<(k) -> (k floordiv 4)>(%feature)
      %bit_at = affine.apply affine_map<(k) -> (k mod 4 * 8)>(%feature)
      %word = tensor.extract %table[%panel, %word_at, %lane] : {table}
      %shift = arith.index_cast %bit_at : index to i32
      %shifted = arith.shrui %word, %shift : i32
      %byte = arith.trunci %shifted : i32 to i8
      %sign = arith.constant -128 : i8
      %value = arith.xori %byte, %sign : i8"""
        sizes = [f"%size{number}" for number in range(self.size_count)]
        dims = [f"d{dim}" for dim in range(rank + 1)]
        maps = [f"affine_map<({', '.join(dims)}) -> ({', '.join(dims[:count])})>" for count in (rank, rank + 1)]
        iterators = ", ".join(['"parallel"'] * len(dims))
        return f"""
util.func private @{name}({"".join(f"{size}: index, " for size in sizes)}%ids: {ids}, %table: {table}) -> {result} {{
  %width = arith.constant {self.table.columns} : index
  %empty = tensor.empty({", ".join(sizes)}) : {result}
  %result = linalg.generic {{indexing_maps = [{", ".join(maps)}], iterator_types = [{iterators}]}}
      ins(%ids : {ids}) outs(%empty : {result}) {{
    ^bb0(%id: {id_type}, %unused: {element}):
      %row = arith.index_cast %id : {id_type} to index
      %panel = arith.divui %row, %width : index
      %lane = arith.remui %row, %width : index
      %feature = linalg.index {rank} : index
      {read}
      linalg.yield %value : {element}
  }} -> {result}
  util.return %result : {result}
}}
"""
