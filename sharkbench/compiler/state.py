"""A module's state in MLIR: a mutable global for each tensor, and the functions that reset, save and load them all."""

from collections.abc import Sequence
from dataclasses import dataclass

from sharkbench.core.state import LOAD, RESET, SAVE


@dataclass(frozen=True)
class StateGlobal:
    """It starts as the weight `start`, or else as zeros."""

    symbol: str
    type: str
    start: str | None = None

    @property
    def element(self) -> str:
        return self.type.rpartition("x")[2].removesuffix(">")

    def declaration(self) -> str:
        """Entry points reach it through functions, since the conversion from the torch dialect refuses a store."""
        name, type_ = self.symbol, self.type
        return f"""
util.global private mutable @"{name}" : {type_}
util.func private @"{name}.load"() -> {type_} {{
  %state = util.global.load @"{name}" : {type_}
  util.return %state : {type_}
}}
util.func private @"{name}.store"(%state: {type_}) -> {type_} {{
  util.global.store %state, @"{name}" : {type_}
  util.return %state : {type_}
}}
"""


def state_functions(held: Sequence[StateGlobal]) -> str:
    values, types = [f"%state{number}" for number in range(len(held))], ", ".join(each.type for each in held)
    starts = loads = stores = ""
    for value, each in zip(values, held, strict=True):
        start = f'util.global.load @"{each.start}"' if each.start else "arith.constant dense<0.0>"
        starts += f"{value} = {start} : {each.type}\n"
        loads += f'{value} = util.global.load @"{each.symbol}" : {each.type}\n'
        stores += f'util.global.store {value}, @"{each.symbol}" : {each.type}\n'
    parameters = ", ".join(f"{value}: {each.type}" for value, each in zip(values, held, strict=True))
    return f"""
util.initializer {{
  {starts}{stores}util.return
}}
util.func public @{RESET}() {{
  {starts}{stores}util.return
}}
util.func public @{SAVE}() -> ({types}) {{
  {loads}util.return {", ".join(values)} : {types}
}}
util.func public @{LOAD}({parameters}) {{
  {stores}util.return
}}
"""
