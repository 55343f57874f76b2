import onnx
import pytest
import torch

from sharkbench.builds.build import Model
from sharkbench.builds.onnx.entries import export_graph
from sharkbench.engines import ort
from sharkbench.graphs.calls import GRAPH_FILE
from sharkbench.scenarios.forward.session import check
from tests import tiny
from tests.builds import files_in
from tests.support import golden_of, new_folder, open_model, workload


def export_and_check(model, variant, scratch):
    folder = new_folder(scratch)
    facts = export_graph(folder, model, variant)
    call = ort.load({}, files_in(folder), 1)
    assert check(call, golden_of(model.load(), scratch)).fault is None
    return folder, facts


@pytest.mark.parametrize("variant", ["plain", "fused"])
@pytest.mark.parametrize("class_name", ["BertModel"])
def test_attention_is_fused_and_the_weights_are_outside_the_protobuf(tmp_path, class_name, variant):
    source, case = open_model(tiny.save(class_name, tmp_path / "model"), tmp_path, batch_size=2, seq_len=9)
    folder, facts = export_and_check(Model(source, case, {}, ()), variant, tmp_path)
    assert sum(count for name, count in facts["fusions"].items() if "Attention" in name) == 1
    graph = onnx.load(folder / GRAPH_FILE, load_external_data=False).graph
    assert max(len(tensor.raw_data) for tensor in graph.initializer) <= 1024


def test_an_unused_input_and_an_output_named_like_an_input(tmp_path):
    class Echo(torch.nn.Module):
        def forward(self, x, unused):
            return {"x": x + 1, "same": x}

        def load(self):
            return workload(self, (torch.ones(2), torch.ones(2)))

    export_and_check(Echo(), "plain", tmp_path)


@pytest.mark.slow
def test_a_view_of_attention_that_the_exporter_refuses(tmp_path):
    source, case = open_model(tiny.save("SwinModel", tmp_path / "model"), tmp_path)
    export_and_check(Model(source, case, {}, ()), "plain", tmp_path)
