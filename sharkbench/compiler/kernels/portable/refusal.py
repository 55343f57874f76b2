"""Fails a call from inside the module. Unlike an assertion, this is kept at every level of optimisation."""

from sharkbench.compiler.kernels.kernel import Kernel, kernel_for
from sharkbench.ops import schemas

# Of IREE's status codes. Its Python bindings raise IndexError for it.
OUT_OF_RANGE = 11


@kernel_for(schemas.RefuseIndex)
class RefuseIndex(Kernel, schemas.RefuseIndex):
    def emit(self, name: str) -> str:
        """The barrier is for a check that IREE can prove, which it would then fail to compile."""
        checks = "".join(
            f"""
  %number{number} = arith.constant {number} : i32
  %is{number} = arith.cmpi eq, %found, %number{number} : i32
  %status{number} = arith.select %is{number}, %failed, %ok : i32
  util.status.check_ok %status{number}, "{message}" """
            for number, message in enumerate(self.messages.splitlines(), 1)
        )
        return f"""
util.func private @{name}(%number: tensor<i32>) -> tensor<i32> {{
  %read = tensor.extract %number[] : tensor<i32>
  %found = util.optimization_barrier %read : i32
  %ok = arith.constant 0 : i32
  %failed = arith.constant {OUT_OF_RANGE} : i32{checks}
  util.return %number : tensor<i32>
}}
"""
