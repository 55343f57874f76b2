"""Writes rows by index, one after the other, into a copy."""

from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.portable.linalg import Function, LinalgKernel
from sharkbench.ops import schemas

# For floats, and for integers.
COMBINERS = {"sum": ("addf", "addi"), "prod": ("mulf", "muli"), "amax": ("maximumf", "maxsi"), "amin": ("minimumf", "minsi")}


@kernel_for(schemas.Scatter)
class Scatter(LinalgKernel, schemas.Scatter):
    def build(self, f: Function) -> str:
        element, type_ = self.output.element, f.types["x"]
        combined = f"arith.{COMBINERS[self.reduce][element[0] == 'i']} %old, %new : {element}" if self.reduce else ""
        # IREE may write in place to a tensor that others still read. It cannot see through the barrier.
        sizes = f.dynamic_sizes(self.x)
        copy = f.value(f"flow.tensor.clone %x : {type_}{f'{{{sizes}}}' if sizes else ''}", type_, self.x)
        return f.value(
            f"""iree_linalg_ext.scatter dimension_map = [0] unique_indices(false)
            ins(%rows, %places : {f.types["rows"]}, {f.types["places"]}) outs(%{copy} : {type_}) {{
              ^bb0(%new: {element}, %old: {element}):
              {f"%out = {combined}" * bool(combined)}
              iree_linalg_ext.yield {"%out" if combined else "%new"} : {element}
            }} -> {type_}""",
            type_,
            self.x,
        )
