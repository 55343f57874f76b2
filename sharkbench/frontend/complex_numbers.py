"""IREE takes few ops on complex tensors. Here each becomes two real ones, as in rotary embeddings and transforms."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node, map_arg

from sharkbench.frontend.graph import Graph, arguments, aten, dtype_of, shape_of
from sharkbench.frontend.symbols import is_fixed

# A Fourier transform is a matmul with a matrix of this many rows, at most.
MAX_TRANSFORM = 4096
# These only move values, so they are done to each part.
MOVES = (
    aten.alias.default, aten.cat.default, aten.clone.default, aten.expand.default, aten.flip.default,
    aten.gather.default, aten.index.Tensor, aten.index_select.default, aten.neg.default, aten.permute.default,
    aten.repeat.default, aten.select.int, aten.slice.Tensor, aten.squeeze.dim, aten.squeeze.dims,
    aten.unsqueeze.default, aten.view.default,
)  # fmt: skip


class Parts(NamedTuple):
    real: Any
    imag: Any


def split_complex_numbers(graph: Graph) -> None:
    """All of them, or none: an op that is not known here is left for the compiler to name."""
    nodes = [node for node in graph.fx.nodes if any(map(_is_complex, (node, *node.all_input_nodes)))]
    checks = graph.nodes(aten._assert_tensor_metadata.default)
    if not all(_can_split(node) for node in nodes if node not in checks):
        return
    parts: dict[Node, Parts] = {}
    for node in nodes:
        if node in checks:
            graph.fx.erase_node(node)
        elif _is_complex(node):
            parts[node] = Parts(*_split(graph, node, parts))
        else:
            graph.replace(node, _split(graph, node, parts))


def _is_complex(node: Node) -> bool:
    return isinstance(value := node.meta.get("val"), Tensor) and value.is_complex()


def _can_split(node: Node) -> bool:
    if node.target in TRANSFORMS:
        sizes = [shape_of(each)[dim] for each in (node, node.all_input_nodes[0]) for dim in arguments(node)["dim"]]
        return is_fixed(*sizes) and max(sizes) <= MAX_TRANSFORM
    if node.target is aten.cat.default:
        return all(map(_is_complex, node.all_input_nodes))
    return node.op == "get_attr" or node.target in MOVES or node.target in RULES


def _split(graph: Graph, node: Node, parts: dict[Node, Parts]) -> Any:
    target: Any = node.target
    if node.op == "get_attr":
        tensor, name = getattr(graph.module, target), graph.constant_name(node)
        return [graph.weight(f"{name}.{part}", getattr(tensor, part).clone()) for part in Parts._fields]
    if target in MOVES:
        real = map_arg(node.args, lambda each: parts[each].real if each in parts else each)
        imag = map_arg(node.args, lambda each: parts[each].imag if each in parts else each)
        return [graph.call(node, target, *args) for args in (real, imag)]
    if target in TRANSFORMS:
        return _transform(graph, node, parts)
    operands = list(dict.fromkeys(part for each in node.all_input_nodes for part in parts.get(each, [each])))

    def traced(*tensors: Tensor) -> Any:
        values = dict(zip(operands, tensors, strict=True))
        args, kwargs = map_arg(
            (node.args, node.kwargs), lambda n: Parts(*map(values.get, parts[n])) if n in parts else values[n]
        )
        result = RULES[target](*args, **kwargs)
        dtype = dtype_of(node).to_real()
        if isinstance(result, Tensor):
            return result.to(dtype)
        return [part.to(dtype) for part in torch.broadcast_tensors(*result)]

    return graph.inline(node, traced, *operands)


def _parts(value: Any) -> Parts:
    if isinstance(value, Tensor):
        return Parts(value, torch.zeros_like(value))
    return Parts(value.real, value.imag)


def _add(a: Any, b: Any, alpha: Any = 1) -> Parts:
    a, b = _parts(a), _parts(b if alpha == 1 else _multiply(b, alpha))
    return Parts(a.real + b.real, a.imag + b.imag)


def _multiply(a: Any, b: Any) -> Parts:
    if not isinstance(a, (Parts, complex)):
        a, b = b, a
    if not isinstance(b, (Parts, complex)):
        return Parts(_parts(a).real * b, _parts(a).imag * b)
    return Parts(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _divide(a: Any, b: Any) -> Parts:
    if isinstance(b, (Parts, complex)):
        a, b = _multiply(a, Parts(b.real, -b.imag)), b.real * b.real + b.imag * b.imag
    return Parts(a.real / b, a.imag / b)


def _polar(length: Tensor, angle: Tensor) -> Parts:
    return Parts(length * angle.cos(), length * angle.sin())


def _converted(x: Any, dtype: torch.dtype | None = None, **_: Any) -> Any:
    return _parts(x) if dtype is None or dtype.is_complex else x.real


RULES: dict[Any, Callable[..., Any]] = {
    aten.view_as_complex.default: lambda x: Parts(x[..., 0], x[..., 1]),
    aten.view_as_real.default: lambda x: torch.stack(tuple(x), -1),
    aten.complex.default: Parts,
    aten.polar.default: _polar,
    aten._to_copy.default: _converted,
    aten._conj.default: lambda x: Parts(x.real, -x.imag),
    aten.abs.default: lambda x: (x.real * x.real + x.imag * x.imag).sqrt(),
    aten.exp.default: lambda x: _polar(x.real.exp(), x.imag),
    aten.add.Tensor: _add,
    aten.sub.Tensor: lambda a, b, alpha=1: _add(a, b, -alpha),
    aten.mul.Tensor: _multiply,
    aten.div.Tensor: _divide,
}
TRANSFORMS = (aten._fft_c2c.default, aten._fft_r2c.default, aten._fft_c2r.default)


def _transform(graph: Graph, node: Node, parts: dict[Node, Parts]) -> Any:
    """One dimension at a time. The last that is named is the one whose other half may be left out."""
    given = arguments(node)
    source, dims = given["self"], given["dim"]
    x: Sequence[Node] = parts.get(source, [source])
    is_to_real = node.target is aten._fft_c2r.default
    for dim in dims:
        rows, columns = shape_of(source)[dim], shape_of(node)[dim]
        length = columns if is_to_real else rows
        steps = torch.arange(rows)[:, None]
        angles = (steps * torch.arange(columns) % length).double() * math.tau / length
        scale = torch.ones(rows, 1).double() * length ** (-given["normalization"] / 2)
        if is_to_real and dim == dims[-1]:  # Each value stands for its mirror image too.
            scale *= torch.where(2 * steps > length, 0, 1 + (2 * steps % length > 0))
        sign = 1 if is_to_real or not given.get("forward", True) else -1
        dtype = dtype_of(node).to_real()
        cos, sin = ((scale * each).to(dtype) for each in (angles.cos(), sign * angles.sin()))
        x = graph.inline(node, _times, graph.weight("fourier.cos", cos), graph.weight("fourier.sin", sin), *x, dim=dim)
    return x[0] if is_to_real else x


def _times(cos: Tensor, sin: Tensor, real: Tensor, imag: Tensor | None = None, *, dim: int) -> Any:
    def matmul(x: Tensor, matrix: Tensor) -> Tensor:
        x = x.movedim(dim, -1)
        return x.reshape(-1, len(matrix)).mm(matrix).reshape(*x.shape[:-1], -1).movedim(-1, dim)

    if imag is None:
        return matmul(real, cos), matmul(real, sin)
    return matmul(real, cos) - matmul(imag, sin), matmul(real, sin) + matmul(imag, cos)
