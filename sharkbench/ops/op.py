"""How a named op's schema is declared."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar, TypeAlias, dataclass_transform

# A torch tensor in an op's meaning, and a shape in its kernels.
Tensor: TypeAlias = Annotated[Any, "tensor"]
# A list of integers, of which some may be dynamic sizes.
Ints: TypeAlias = tuple[Any, ...]
SCHEMAS: dict[str, type["Op"]] = {}


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Record:
    """Every subclass is a frozen dataclass whose fields are given by name."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)


class Op(Record):
    """A subclass with a `name` is a schema. Its fields are the op's operands, in the order that a Program has them."""

    op_name: ClassVar[str]
    # It reads or writes the module's state that its operand `name` names.
    is_stateful: ClassVar[bool] = False

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name:
            cls.op_name, SCHEMAS[name] = name, cls

    @classmethod
    def by_name(cls, operands: Any) -> dict[str, Any]:
        return {field.name: operand for field, operand in zip(fields(cls), operands, strict=True)}

    def dynamic_shape(self, declared: Ints) -> Ints:
        """The result's shape, in terms of the operands' sizes. Most ops change only the last axis."""
        return *getattr(self, fields(self)[0].name)[:-1], declared[-1]
