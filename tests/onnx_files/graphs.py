"""Small ONNX graphs, and their Workloads."""

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from sharkbench.core.manifest import Manifest
from sharkbench.workloads.boundary import to_arrays
from tests.support import build_artifact, load_model, new_folder, verdict_on

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def integers(*shape, low=0, high=4, dtype=np.int64):
    return RNG.integers(low, high, shape).astype(dtype)


def parsed(text, opset=18, more=""):
    domains = f'"" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 3, "local" : 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{domains}]>\n{text}\n{more}")


class Given:
    """Marks an operand as an input of the graph. Others are weights."""

    def __init__(self, array):
        self.array = np.asarray(array)


def one_node(op, *operands, opset=18, outputs=1, **attributes):
    """The model and its inputs. `op` may begin with its domain."""
    domain, _, op = op.rpartition(".")
    names = ["" if each is None else f"x{place}" for place, each in enumerate(operands)]
    inputs = {name: each.array for name, each in zip(names, operands, strict=True) if isinstance(each, Given)}
    weights = [
        numpy_helper.from_array(np.asarray(each), name)
        for name, each in zip(names, operands, strict=True)
        if name and name not in inputs
    ]
    results = [f"y{place}" for place in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, "only", domain=domain, **attributes)],
        "graph",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
            for name, each in inputs.items()
        ],
        list(map(helper.make_empty_tensor_value_info, results)),
        weights,
    )
    opsets = [helper.make_opsetid(*each) for each in (("", opset), ("com.microsoft", 1), ("ai.onnx.ml", 3))]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs


def saved(scratch, model, inputs, **settings):
    """The file, and the options that give it these inputs."""
    folder = new_folder(scratch)
    onnx.save(model, folder / "model.onnx", **settings)
    np.savez(folder / "inputs.npz", **inputs)
    return folder / "model.onnx", {"inputs": str(folder / "inputs.npz")}


def loaded(scratch, model, inputs, **options):
    path, given = saved(scratch, model, inputs)
    return load_model(path, scratch, **given, **options)


def exported(scratch, module, *inputs, **settings):
    names = [f"x{place}" for place in range(len(inputs))]
    path = new_folder(scratch) / "exported.onnx"
    torch.onnx.export(module.eval(), inputs, path, input_names=names, verbose=False, **{"dynamo": False} | settings)
    return onnx.load(path), {name: each.numpy() for name, each in zip(names, inputs, strict=True)}


def assert_translated(load, tolerance=2e-5, steps=0):
    """Run by PyTorch, the translation gives what ONNX Runtime does. Integers may be so many `steps` apart."""
    assert load.reference.startswith("onnxruntime")
    entry = load.entries["forward"]
    found, wanted = (to_arrays(entry.judged(entry.example, each)) for each in (entry.boundary, entry.reference))
    for name, array in wanted.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
        np.testing.assert_allclose(found[name], array * 1.0, tolerance, max(tolerance, steps), err_msg=name)


def passing(load, scratch, **options):
    """The manifest of its `tuned` Artifact, which has passed a check that could have failed."""
    artifact = build_artifact(load, scratch, capture="onnx", **options)
    verdict = verdict_on(artifact)
    assert (verdict.fault, verdict.check.conclusive) == (None, True)
    return Manifest.open(artifact)
