"""Finds what in a .pt2 or TorchScript file could do more than compute. Each check raises HiddenCode, or passes.

PyTorch unpickles parts of a .pt2, evaluates its sizes as Python, and writes its names into Python source. TorchScript
runs methods while it loads. Files are read with the readers that PyTorch will use, so both see the same bytes.
"""

import ast
import dataclasses
import io
import json
import pickle
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sympy
import torch
from torch._export.serde import schema
from torch._export.serde.serialize import _bytes_to_dataclass
from torch._export.serde.union import _Union
from torch.utils._sympy import functions as torch_sympy

NAMESPACES = "aten|prims|quantized|quantized_decomposed|torchvision"
CONTROL_FLOW = (
    "cond|while_loop|map_impl|scan|associative_scan|wrap_with_set_grad_enabled|wrap_with_autocast|flex_attention|"
    "auto_functionalized|auto_functionalized_v2|invoke_subgraph|out_dtype"
)
ARITHMETIC = "getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|abs|eq|ne|lt|le|gt|ge|and_|or_|not_|lshift|rshift"
FILE_OPS = "save|from_file"
EXPORTED_OP = re.compile(
    rf"torch\.ops\.({NAMESPACES})\.(?!({FILE_OPS})\.)\w+\.\w+|torch\.ops\.higher_order\.({CONTROL_FLOW})"
    rf"|_operator\.({ARITHMETIC})|math\.\w+|torch\._?sym_\w+|torch\._functorch\.predispatch\.\w+"
)
# A call that is left after inlining goes to code that cannot be seen.
SCRIPTED_OP = re.compile(rf"(?!aten::({FILE_OPS})$|prim::(PythonOp|CallMethod|CallFunction)$)(prim|{NAMESPACES})::\w+")
# The calls with which TorchScript spells constants.
LITERALS = ("annotate", "float", "complex", "torch.device")
RECORD = re.compile(
    r"archive_format|archive_version|byteorder|version|\.data/\w+|extra/.*|models/\w+\.json"
    r"|data/(weights|constants|sample_inputs)/\w+(\.pt|\.json)?"
)
# Fields that are never run: PyTorch quotes these strings itself, and we load a graph without its guards.
INERT_FIELDS = ("as_string", "as_strings", "metadata", "guards_code")
IDENTIFIER_FIELDS = ("name", "as_name", "forward_arg_names")
# What could end a quoted name in generated source, or reach into Python's own attributes.
ESCAPE = re.compile(r"""["'\\\x00-\x1f]|(^|\.)__\w+__($|\.)""")
SIZE_NAME = re.compile(r"[a-z]+\d+|oo|int_oo|zoo|nan|true|false")
SIZE_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.operator, ast.unaryop, ast.boolop, ast.cmpop)


class HiddenCode(Exception):
    """Its message names what was found."""


def check_pt2(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if "version" in names:  # PyTorch 2.7's layout, which is also tried when the newer one fails.
            for name in names:
                if name == "serialized_exported_program.json":
                    _check_program(archive.read(name))
                elif name.startswith("serialized_"):
                    _check_tensors(name, archive.read(name))
    with path.open("rb") as stream:
        try:
            reader = torch._C.PyTorchFileReader(stream)
        except RuntimeError:  # PyTorch cannot open it in the newer layout either.
            return
        for name in reader.get_all_records():
            if not RECORD.fullmatch(name):
                raise HiddenCode(f"{name}, which is neither a graph nor a tensor")
            if name.startswith("models/"):
                _check_program(reader.get_record(name))
            elif name.startswith("data/") and name.endswith(".pt"):
                _check_tensors(name, reader.get_record(name))
            elif name.startswith("data/") and name.endswith(".json"):
                _check_payloads(reader.get_record(name))


def check_torchscript(path: Path) -> None:
    """What would run as the file is loaded."""
    with path.open("rb") as stream:
        if stream.read(8)[4:] == b"PTMF":
            raise HiddenCode("a flatbuffer")
        stream.seek(0)
        reader = torch._C.PyTorchFileReader(stream)
        for name in reader.get_all_records():
            if not name.lower().endswith((".py", ".pkl", ".json")):
                continue
            if found := re.search(rb"__setstate__|torch\.classes\.[\w.]*", content := reader.get_record(name)):
                raise HiddenCode(f"{found[0].decode()} in {name}")
            if name.lower().endswith(".py"):
                _check_defaults(name, content)


def check_methods(script: Any) -> None:
    """What a loaded TorchScript module could run."""
    for module in script.modules():
        methods = map(module._c._get_method, module._c._method_names())
        for function in (*methods, *module._c._get_forward_hooks(), *module._c._get_forward_pre_hooks()):
            for kind in _kinds(function.inlined_graph):
                if not SCRIPTED_OP.fullmatch(kind):
                    raise HiddenCode(f"a call of {kind}")


def _check_defaults(name: str, source: bytes) -> None:
    """TorchScript computes the defaults of parameters and of fields as it loads."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError as error:
        raise HiddenCode(f"source that cannot be checked, in {name}") from error
    classes = (node for node in nodes if isinstance(node, ast.ClassDef))
    fields = [each for node in classes for each in node.body if not isinstance(each, ast.FunctionDef)]
    for root in (*fields, *(node for node in nodes if isinstance(node, ast.arguments))):
        for call in (node for node in ast.walk(root) if isinstance(node, ast.Call)):
            if (called := ast.unparse(call.func)) not in LITERALS:
                raise HiddenCode(f"a call of {called} in {name}")


def _kinds(block: Any) -> Iterator[str]:
    for node in block.nodes():
        yield node.kind()
        for inner in (*node.blocks(), *([node.g("Subgraph")] if node.hasAttribute("Subgraph") else ())):
            yield from _kinds(inner)


def _check_tensors(name: str, content: bytes) -> None:
    """PyTorch tries the same, and unpickles in full whatever that refuses."""
    try:
        if content:
            torch.load(io.BytesIO(content), weights_only=True)
    except pickle.UnpicklingError as error:
        raise HiddenCode(f"pickled objects in {name}") from error


def _check_payloads(content: bytes) -> None:
    for name, payload in _bytes_to_dataclass(schema.PayloadConfig, content).config.items():
        if payload.use_pickle or not payload.path_name.startswith(("weight_", "tensor_")):
            raise HiddenCode(f"the pickled object {name!r}")
        _check_value(name, "")


def _check_program(content: bytes) -> None:
    _check_value(_bytes_to_dataclass(schema.ExportedProgram, content), "")


def _check_value(value: Any, field: str) -> None:
    if field in INERT_FIELDS:
        return
    if isinstance(value, _Union):
        _check_value(value.value, str(value.type))
    elif dataclasses.is_dataclass(value):
        for each in dataclasses.fields(value):
            _check_value(getattr(value, each.name), each.name)
    elif isinstance(value, (list, dict)):
        for each in (*value, *(value.values() if isinstance(value, dict) else ())):
            _check_value(each, field)
    elif isinstance(value, str):
        _check_text(value, field)


def _check_text(text: str, field: str) -> None:
    if field in ("target", "as_operator"):
        if not EXPORTED_OP.fullmatch(text):
            raise HiddenCode(f"a call of {text!r}")
    elif field == "expr_str":
        if not _is_size(ast.parse(text, mode="eval").body):
            raise HiddenCode(f"Python in place of a size, {text[:80]!r}")
    elif field in ("in_spec", "out_spec"):
        _, tree = json.loads(text)
        _check_tree(tree)
        for keywords in tree["children_spec"][1:] if field == "in_spec" else ():
            _check_value(list(map(str, json.loads(keywords["context"]))), "name")
    elif not re.fullmatch(r"\w*", text) if field in IDENTIFIER_FIELDS else ESCAPE.search(text):
        raise HiddenCode(f"Python in place of a name, {text[:80]!r}")


def _check_tree(tree: dict[str, Any]) -> None:
    """For an enum or a defaultdict among the arguments or results, PyTorch imports the module that the file names."""

    def check(found: dict[str, Any]) -> None:
        if "__enum__" in found or found.get("default_factory_module", "builtins") != "builtins":
            raise HiddenCode(f"an import of {found.get('fqn') or found.get('default_factory_module')!r}")

    if isinstance(context := tree["context"], dict):
        check(context)
    elif isinstance(context, str) and "{" in context:
        json.loads(context, object_hook=check)
    for child in tree["children_spec"]:
        _check_tree(child)


def _is_size(node: ast.AST) -> bool:
    """Whether it only builds a SymPy expression. SymPy would evaluate any string that is not a name or a number."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        kind, operands = getattr(torch_sympy, node.func.id, getattr(sympy, node.func.id, None)), node.args
        if kind in (sympy.Symbol, sympy.Float) and operands and isinstance(first := operands[0], ast.Constant):
            if not re.fullmatch(r"\w+" if kind is sympy.Symbol else r"[-+.e\d]+", str(first.value)):
                return False
            operands = operands[1:]
        is_expression = isinstance(kind, type) and issubclass(kind, sympy.Basic)
        return is_expression and all(map(_is_size, (*operands, *(each.value for each in node.keywords))))
    if isinstance(node, ast.Constant):
        return isinstance(node.value, (int, float))
    if isinstance(node, ast.Name):
        return bool(SIZE_NAME.fullmatch(node.id))
    return isinstance(node, SIZE_SYNTAX) and all(map(_is_size, ast.iter_child_nodes(node)))
