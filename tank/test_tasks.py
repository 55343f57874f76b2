"""Sound, images, embeddings and diffusion on three engines, on tiny models: tools/test tank/test_tasks.py"""

import pytest

import sharkbench
from tests import tiny, tiny_media
from tests.models.test_diffusion import check_controlnet_feeds_unet, pipelines  # noqa: F401
from tests.support import build_artifact

PARTS = [
    *(("sd", {"task": task}) for task in ("text-encoder", "vae-decoder", "unet")),
    ("sd", {"ip_adapter": "hidden-states"}),
    *(("xl", {"task": task}) for task in ("text-encoder-2", "controlnet", "unet-controlnet")),
]


def assert_passes(model, **options):
    results = sharkbench.compile_and_bench(model, batch_size=2, processes=1, iterations=1, **options)
    assert [(result.engine, result.status, result.error) for result in results] == [
        (engine, "ok", None) for engine in ("iree", "torch", "ort")
    ]
    assert results[0].recipe == "tuned"


@pytest.mark.parametrize("class_name", tiny_media.MODELS)
def test_a_checkpoint(tmp_path, class_name):
    assert_passes(tiny_media.save(class_name, tmp_path), seq_len=4000 if class_name.startswith("Wav") else None)


def test_sentence_embedding(tmp_path):
    assert_passes(tiny.save("BertModel", tmp_path), task="sentence-embedding", int_type="int32")


@pytest.mark.parametrize(("layout", "options"), PARTS, ids=str)
def test_a_diffusion_part(pipelines, layout, options):  # noqa: F811
    assert_passes(pipelines[layout], **options)


@pytest.mark.parametrize("layout", ["sd", "xl"])
def test_our_controlnet_feeds_our_unet(tmp_path, pipelines, layout):  # noqa: F811
    check_controlnet_feeds_unet(
        pipelines[layout], tmp_path, lambda load: sharkbench.load(build_artifact(load, tmp_path))
    )
