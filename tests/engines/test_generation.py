"""The baselines with a cache, and the whole job."""

import json
from dataclasses import replace
from functools import partial

import pytest

from sharkbench.builds.onnx.step_export import export_generation
from sharkbench.engines import openvino, ort
from sharkbench.pipeline.jobs import qualify_all
from sharkbench.pipeline.run import open_run
from sharkbench.request.settings import parse_options
from sharkbench.scenarios.generation.check import check_generation
from tests import tiny
from tests.builds import files_in
from tests.support import golden_of, load_model, new_folder, run_cli


@pytest.mark.parametrize("name", ["gemma-2-2b", "T5ForConditionalGeneration"])
@pytest.mark.slow
def test_every_graph_with_padding_and_beams(tmp_path, name):
    folder = (tiny.save if name[0].isupper() else tiny.save_shrunk)(name, tmp_path / "model")
    load = load_model(folder, tmp_path, batch_size=2, prompt_len=11, new_tokens=tiny.WINDOW, num_beams=2)
    golden = golden_of(load, tmp_path)
    loaders = [partial(ort.load_generator, {}), partial(openvino.load_generator, not name.startswith("T5"))]
    for variant, engines in (("fused", loaders[:1]), ("plain", loaders)):
        facts = export_generation(graphs := new_folder(tmp_path), load, variant)
        assert facts["fusions"].get("GroupQueryAttention") == (2 if variant == "fused" else None)
        assert ("rotary_in_attention" in facts["fusion_rules"]) == ((name, variant) == ("gemma-2-2b", "fused"))
        for engine in engines:
            verdict, _ = check_generation(engine(files_in(graphs), 1), golden)
            assert (verdict.fault, verdict.check.first_difference) == (None, None), (variant, engine)


@pytest.mark.slow
def test_openvino_keeps_denormals_where_flushing_them_spoils_its_integers(tmp_path):
    folder = tiny.save("T5ForConditionalGeneration", tmp_path / "model")
    cases, settings = parse_options(str(folder), {"prompt_len": 11, "new_tokens": 4, "num_beams": 2})
    with open_run(replace(settings, engines=("openvino",))) as run:
        (candidates,) = qualify_all(run, cases, None)
    assert candidates["openvino"].result.outcome == "ok"


@pytest.mark.slow
def test_the_main_job_generates(tmp_path):
    options = ["--seq-len", 6, "--new-tokens", 5, "--processes", 2, "--iterations", 3, "--json", tmp_path / "out.json"]
    done = run_cli("compile-and-bench", tiny.save("GPT2LMHeadModel", tmp_path / "model"), *options)
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    for result in results:
        assert (result["status"], result["case"]["task"], result["case"]["prompt_len"]) == ("ok", "text-generation", 6)
        speed = result["generation"]
        assert [[len(steps) for steps in calls] for calls in speed["steps_ms"]] == [[5] * 3] * 2
        assert 0 < sum(speed["steps_ms"][0][0]) <= result["latency_ms"]["samples"][0][0]
        assert min(speed["first_token_ms"], speed["tokens_per_s"]) > 0
        assert speed["decode_speedup"].keys() == speed["prefill_speedup"].keys() == result["speedup"].keys()
    assert set(results[1]["details"]["relative_speeds"]) == {"dynamic cache", "static cache"}
    assert all(column in done.stdout for column in ("first token ms", "decode vs ort", "weights"))
    assert "--prompt-len 6 --new-tokens 5" in done.stdout
