"""Moves a model to a device. A saved graph also names devices in its ops, which `Module.to` leaves alone."""

import io
from typing import Any

import torch
from torch.utils import _pytree as pytree


def move(model: torch.nn.Module, device: str) -> None:
    _move_graphs(model, device)
    model.to(device)


def _move_graphs(module: torch.nn.Module, device: str) -> None:
    if isinstance(module, torch.fx.GraphModule):
        _move_exported(module, torch.device(device))
    for name, child in list(module.named_children()):
        if isinstance(child, torch.jit.ScriptModule):
            setattr(module, name, _moved_script(child, device))
        else:
            _move_graphs(child, device)


def _move_exported(module: torch.fx.GraphModule, device: torch.device) -> None:
    for node in module.graph.nodes:
        node.args, node.kwargs = pytree.tree_map_only(torch.device, lambda _: device, (node.args, dict(node.kwargs)))
        if node.op == "get_attr":
            path, _, name = node.target.rpartition(".")
            owner = vars(module.get_submodule(path))
            if isinstance(owner.get(name), torch.Tensor):  # Neither a parameter nor a buffer.
                owner[name] = owner[name].to(device)
    module.recompile()


def _moved_script(script: torch.jit.ScriptModule, device: str) -> Any:
    """Loaded anew, which moves its constant tensors, and drops the copy of its graph that any call has left."""
    for module in script.modules():
        compiled: Any = module._c
        for name in compiled._method_names():
            for node in compiled._get_method(name).graph.findAllNodes("prim::Constant"):
                if node.output().type().kind() == "DeviceObjType":
                    node.s_("value", device)
    torch.jit.save(script, saved := io.BytesIO())
    saved.seek(0)
    return torch.jit.load(saved, device)
