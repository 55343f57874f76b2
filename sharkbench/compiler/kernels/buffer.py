"""Loads and stores, which convert between a tensor's type and the fp32 that kernels compute in."""

from dataclasses import dataclass

import numpy as np

from sharkbench.compiler.kernels.values import Body, Condition, Index, Operand, Size, Vector, Words
from sharkbench.compiler.packing import ITEM_BYTES

CACHE_LINE_BYTES = 64
# A bf16 is the upper half of an f32, so it is widened as an integer, which any CPU can do.
HELD_AS = {"bf16": "i16"}


@dataclass(frozen=True)
class Buffer:
    """A flat array. With a `count`, only so many lanes touch memory."""

    body: Body
    name: str
    type: str
    element: str = "f32"

    def load(self, at: Size, count: Size | None = None, fill: Operand = 0.0) -> Vector:
        body, vector = self.body, self._vector_type
        if count is None or (isinstance(count, int) and count >= body.lanes):
            return self._widened(self._load(at))
        mask, zero = self._mask(count), "0.0" if self.element == "f16" else "0"
        filler = body.vector(fill).name if self.element == "f32" else body.constant(f"dense<{zero}> : {vector}")
        types = f"{self.type}, {body.vector_type('i1')}, {vector} into {vector}"
        loaded = self._widened(body.value(f"vector.maskedload {self._place(at)}, {mask}, {filler} : {types}"))
        return loaded if self.element == "f32" or fill == 0 else Condition(body, mask, True).select(loaded, fill)

    def broadcast(self, at: Size) -> Vector:
        return self._widened(self._broadcast(at))

    def store(self, at: Size, operand: Operand, count: Size | None = None) -> None:
        body, value = self.body, self._narrowed(self.body.vector(operand))
        if count is None or (isinstance(count, int) and count >= body.lanes):
            self.store_as(self._vector_type, at, value)
        else:
            types = f"{self.type}, {body.vector_type('i1')}, {self._vector_type}"
            body.lines.append(f"vector.maskedstore {self._place(at)}, {self._mask(count)}, {value} : {types}")

    def index(self, at: Size) -> Index:
        return Index(self.body, self.body.value(f"arith.index_cast {self._scalar(at)} : {self.element} to index"))

    def store_index(self, at: Size, index: Size) -> None:
        self.store_scalar(at, self.body.value(f"arith.index_cast {self.body.index(index)} : index to {self.element}"))

    def load_words(self, at: Size) -> Words:
        return Words(self.body, self._load(at))

    def store_words(self, at: Size, words: Words) -> None:
        self.store_as(words.type, at, words.name)

    def broadcast_word(self, at: Size) -> Words:
        return Words(self.body, self._broadcast(at))

    def store_scalar(self, at: Size, value: str) -> None:
        self.body.lines.append(f"memref.store {value}, {self._place(at)} : {self.type}")

    def store_as(self, vector_type: str, at: Size, value: str) -> None:
        self.body.lines.append(f"vector.store {value}, {self._place(at)} : {self.type}, {vector_type}")

    def prefetch(self, at: Size, count: int = 1, level: int = 2) -> None:
        """Into that level of the cache. An address past the end does no harm."""
        for offset in range(0, count, self.line_items):
            place = self._place(at + offset)
            self.body.lines.append(f"memref.prefetch {place}, read, locality<{4 - level}>, data : {self.type}")

    @property
    def line_items(self) -> int:
        return CACHE_LINE_BYTES // ITEM_BYTES[self.element]

    def _load(self, at: Size) -> str:
        return self.body.value(f"vector.load {self._place(at)} : {self.type}, {self._vector_type}")

    def _scalar(self, at: Size) -> str:
        return self.body.value(f"memref.load {self._place(at)} : {self.type}")

    def _broadcast(self, at: Size) -> str:
        held = HELD_AS.get(self.element, self.element)
        return self.body.value(f"vector.broadcast {self._scalar(at)} : {held} to {self._vector_type}")

    @property
    def _vector_type(self) -> str:
        return self.body.vector_type(HELD_AS.get(self.element, self.element))

    def _widened(self, value: str) -> Vector:
        body, op = self.body, "extf" if self.element == "f16" else "sitofp"
        if self.element == "bf16":
            bits = Words(body, body.value(f"arith.extui {value} : {self._vector_type} to {body.vector_type('i32')}"))
            return bits.to_floats().shift_bits_left(16)
        if self.element != "f32":
            value = body.value(f"arith.{op} {value} : {self._vector_type} to {body.vector_type()}")
        return Vector(body, value)

    def _narrowed(self, value: Vector) -> str:
        """Rounds to the nearest, and a tie to the even one."""
        if self.element == "f32":
            return value.name
        if self.element != "bf16":
            return self.body.value(f"arith.truncf {value.name} : {value.type} to {self._vector_type}")
        is_nan = Condition(self.body, value.apply("arith.cmpf uno,", value).name, per_lane=True)
        bits = is_nan.select(np.nan, value).bits()
        bits = bits.apply("addi", 0x7FFF).apply("addi", bits.apply("shrui", 16).apply("andi", 1))
        return bits.apply("shrui", 16).truncated(16)

    def _place(self, at: Size) -> str:
        return f"{self.name}[{self.body.index(at)}]"

    def _mask(self, count: Size) -> str:
        return self.body.value(f"vector.create_mask {self.body.index(count)} : {self.body.vector_type('i1')}")
