"""Writes rows by index, one after the other."""

from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.portable.linalg import Function, LinalgKernel
from sharkbench.ops import schemas

# For floats, and for integers.
COMBINERS = {
    "sum": ("addf", "addi"),
    "prod": ("mulf", "muli"),
    "amax": ("maximumf", "maxsi"),
    "amin": ("minimumf", "minsi"),
}


@kernel_for(schemas.Scatter)
class Scatter(LinalgKernel, schemas.Scatter):
    def build(self, f: Function) -> str:
        return scattered(f, "x", self.reduce)


def scattered(f: Function, x: str, reduce: str) -> str:
    """With the function's `rows` at its `places`."""
    element, type_ = f.element(x), f.types[x]
    combined = f"arith.{COMBINERS[reduce][element[0] == 'i']} %old, %new : {element}" if reduce else ""
    # Fused with the scatter, what makes them would need a stack of any size.
    rows, places = (f.with_sizes(_barrier(f, name)) for name in ("rows", "places"))
    # IREE would drop a plain copy, and write to `x` while it is the rows too, or another scatter's zeros.
    holds = _barrier(f, f.value("arith.constant true", "i1"))
    copying = f"""%other = arith.{"extui" if element[0] == "i" else "uitofp"} %{holds} : i1 to {element}
        %out = arith.select %{holds}, %{x}_, %other : {element}"""
    copy = f.generic("ab", f.shapes[x], {x: "ab"}, copying, element=element)
    return f.value(
        f"""iree_linalg_ext.scatter dimension_map = [0] unique_indices(false)
        ins(%{rows}, %{places} : {f.types["rows"]}, {f.types["places"]}) outs(%{copy} : {type_}) {{
          ^bb0(%new: {element}, %old: {element}):
          {f"%out = {combined}" * bool(combined)}
          iree_linalg_ext.yield {"%out" if combined else "%new"} : {element}
        }} -> {type_}""",
        type_,
        f.shapes[x],
    )


def _barrier(f: Function, name: str) -> str:
    return f.value(f"util.optimization_barrier %{name} : {f.types[name]}", f.types[name], f.shapes[name])
