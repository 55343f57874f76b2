"""Fails a call from inside the module. Unlike an assertion, this is kept at every level of optimisation."""

# Of IREE's status codes. Its Python bindings raise IndexError for it.
OUT_OF_RANGE = 11


def refusal(name: str, messages: list[str]) -> str:
    """A function that gives back its number if that is 0, and else fails with that message, counting from 1."""
    checks = "".join(
        f"""
  %number{number} = arith.constant {number} : i32
  %is{number} = arith.cmpi eq, %found, %number{number} : i32
  %status{number} = arith.select %is{number}, %failed, %ok : i32
  util.status.check_ok %status{number}, "{message}" """
        for number, message in enumerate(messages, 1)
    )
    return f"""
util.func private @{name}(%number: tensor<i32>) -> tensor<i32> {{
  %found = tensor.extract %number[] : tensor<i32>
  %ok = arith.constant 0 : i32
  %failed = arith.constant {OUT_OF_RANGE} : i32{checks}
  util.return %number : tensor<i32>
}}
"""
