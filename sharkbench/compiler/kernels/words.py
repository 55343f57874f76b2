"""Vectors of 32-bit integers, each of which may hold several narrower ones."""

from dataclasses import dataclass

from sharkbench.compiler.kernels.values import Body, Buffer, Size, Vector

# By lanes and by how many products they sum. MLIR has no op that the compiler would turn into these.
DOT_INTRINSICS = {
    (16, 4): "llvm.x86.avx512.vpdpbusd.512",
    (8, 4): "llvm.x86.avx512.vpdpbusd.256",
    (16, 2): "llvm.x86.avx512.pmaddw.d.512",
    (4, 2): "llvm.x86.sse2.pmadd.wd",
}
# As two ops, LLVM would regroup the additions, and run out of AVX2's registers.
AVX2_PAIRS = '"vpmaddwd $2, $3, %ymm15; vpaddd %ymm15, $0, $0", "=x,0,x,x,~{ymm15}"'


@dataclass(frozen=True)
class Words:
    body: Body
    name: str

    @classmethod
    def load(cls, buffer: Buffer, at: Size) -> "Words":
        body = buffer.body
        return cls(body, body.value(f"vector.load {buffer.place(at)} : {buffer.type}, {body.vector_type('i32')}"))

    @classmethod
    def broadcast(cls, buffer: Buffer, at: Size) -> "Words":
        body, word = buffer.body, buffer.body.value(f"memref.load {buffer.place(at)} : {buffer.type}")
        return cls(body, body.value(f"vector.broadcast {word} : i32 to {body.vector_type('i32')}"))

    @classmethod
    def bits_of(cls, floats: Vector) -> "Words":
        body = floats.body
        return cls(body, body.value(f"arith.bitcast {floats.name} : {body.vector_type()} to {body.vector_type('i32')}"))

    @property
    def type(self) -> str:
        return self.body.vector_type("i32")

    def apply(self, op: str, other: "Words | int") -> "Words":
        right = other.name if isinstance(other, Words) else self.body.constant(f"dense<{other}> : {self.type}")
        return Words(self.body, self.body.value(f"arith.{op} {self.name}, {right} : {self.type}"))

    def to_floats(self, op: str = "sitofp") -> Vector:
        return Vector(self.body, self.body.value(f"arith.{op} {self.name} : {self.type} to {self.body.vector_type()}"))

    def alternate_bytes(self, first: int) -> "Words":
        """Bytes 0 and 2, or 1 and 3, as two integers of 16 bits."""
        body, (halves, type_) = self.body, self._split(2)
        op, operand = ("shrui", 8) if first else ("andi", 0xFF)
        picked = body.value(f"arith.{op} {halves}, {body.constant(f'dense<{operand}> : {type_}')} : {type_}")
        return Words(body, body.value(f"vector.bitcast {picked} : {type_} to {self.type}"))

    def plus_dot(self, unsigned: "Words", signed: "Words", parts: int) -> "Words":
        """Adds to each lane the products of its `parts` in both."""
        if (self.body.lanes, parts) == (8, 2):
            signature = f"({', '.join([self.type] * 3)}) -> {self.type}"
            op = f"llvm.inline_asm {AVX2_PAIRS} {self.name}, {unsigned.name}, {signed.name} : {signature}"
            return Words(self.body, self.body.value(op))
        (left, type_), (right, _) = unsigned._split(parts), signed._split(parts)
        operands, types = [left, right], [type_, type_]
        if parts == 4:
            operands, types = [self.name, *operands], [self.type, *types]
        call = f'llvm.call_intrinsic "{DOT_INTRINSICS[self.body.lanes, parts]}"({", ".join(operands)})'
        result = Words(self.body, self.body.value(f"{call} : ({', '.join(types)}) -> {self.type}"))
        return result if parts == 4 else self.apply("addi", result)

    def store_narrowed(self, buffer: Buffer, at: Size, parts: int) -> None:
        """Each lane's lowest bits, `parts` lanes to a word."""
        body = self.body
        narrow, words = body.vector_type(f"i{32 // parts}"), f"vector<{body.lanes // parts}xi32>"
        value = body.value(f"arith.trunci {self.name} : {self.type} to {narrow}")
        value = body.value(f"vector.bitcast {value} : {narrow} to {words}")
        body.lines.append(f"vector.store {value}, {buffer.place(at)} : {buffer.type}, {words}")

    def store_first(self, buffer: Buffer, at: Size) -> None:
        word = self.body.value(f"vector.extract {self.name}[0] : i32 from {self.type}")
        self.body.lines.append(f"memref.store {word}, {buffer.place(at)} : {buffer.type}")

    def _split(self, parts: int) -> tuple[str, str]:
        type_ = f"vector<{self.body.lanes * parts}xi{32 // parts}>"
        return self.body.value(f"vector.bitcast {self.name} : {self.type} to {type_}"), type_
