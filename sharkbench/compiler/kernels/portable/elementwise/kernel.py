"""One generic op, whose body is the function."""

from string import ascii_letters

from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.portable.elementwise.scalar import FUNCTIONS, Scalar
from sharkbench.compiler.kernels.portable.linalg import Function, LinalgKernel, Scalars
from sharkbench.ops import schemas


@kernel_for(schemas.Elementwise)
class Elementwise(LinalgKernel, schemas.Elementwise):
    def build(self, f: Function) -> str:
        if 0 in self.result:
            return "x"
        body, element, loops = Scalars(), self.output.element, ascii_letters[: len(self.result)]
        result = self.compute(*(Scalar(body, f"%{name}_", element) for name in self.operands))
        text = "\n".join([*body.lines, f"%out = arith.bitcast {result.name} : {element} to {element}"])
        return f.generic(loops, self.result, dict.fromkeys(self.operands, loops), text, element=element)

    def compute(self, *operands: Scalar) -> Scalar:
        return FUNCTIONS[self.function](*operands)


@kernel_for(schemas.Elementwise, backend="vulkan")
@kernel_for(schemas.Elementwise, backend="metal")
class Demoted(Elementwise):
    """There IREE turns float64 into fp32, and the bits would no longer be where a function looks for them."""

    def compute(self, *operands: Scalar) -> Scalar:
        if self.output.element != "f64":
            return super().compute(*operands)
        return super().compute(*(each.cast("truncf", "f32") for each in operands)).cast("extf", "f64")


@kernel_for(schemas.BitCast)
class BitCast(LinalgKernel, schemas.BitCast):
    def build(self, f: Function) -> str:
        source, element, loops = self.operands["x"].element, self.output.element, ascii_letters[: len(self.result)]
        if source == element:
            return "x"
        return f.generic(
            loops, self.result, {"x": loops}, f"%out = arith.bitcast %x_ : {source} to {element}", element=element
        )
