"""Folders as people really have them."""

import json
import os
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from sharkbench.errors import RequestError
from tests import tiny
from tests.support import load_model, open_model, outputs_of

CLASSIFIER = "BertForSequenceClassification"


class Payload:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def assert_loads_as(model, folder, scratch, **options):
    load = load_model(folder, scratch, **options)
    inputs = {name: torch.from_numpy(array) for name, array in load.entries["forward"].example.items()}
    torch.testing.assert_close(outputs_of(load)["logits"], model(**inputs).logits, rtol=1e-4, atol=1e-5)


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


@pytest.fixture
def folder(tmp_path):
    return tiny.save(CLASSIFIER, tmp_path / "my model")


def test_sharded(tmp_path):
    folder = tiny.save(CLASSIFIER, tmp_path / "model", max_shard_size="8KB")
    assert_loads_as(tiny.model(CLASSIFIER), folder, tmp_path)
    (shard := min(folder.glob("model-0*"))).unlink()
    with pytest.raises(RequestError, match=f"lacks {shard.name}"):
        load_model(folder, tmp_path)


def test_a_training_checkpoint_with_bin_weights_and_no_tokenizer(tmp_path, folder):
    (folder / "model.safetensors").unlink()
    torch.save(tiny.model(CLASSIFIER).state_dict(), folder / "pytorch_model.bin")
    for name in ("training_args.bin", "optimizer.pt"):
        torch.save(Payload(tmp_path / "ran"), folder / name)
    assert_loads_as(tiny.model(CLASSIFIER), folder, tmp_path)
    torch.save({"weight": Payload(tmp_path / "ran")}, folder / "pytorch_model.bin")
    with pytest.raises(RequestError, match="more than tensors"):
        load_model(folder, tmp_path)
    assert not (tmp_path / "ran").exists()


def test_the_language_model_of_a_multimodal_checkpoint(tmp_path):
    text = tiny.DECODER | tiny.HEADS | {"num_hidden_layers": 1, "intermediate_size_mlp": 16, "num_local_experts": 2}
    config = transformers.Llama4Config(text_config=text, vision_config=tiny.SIZES | {"image_size": 28})
    config.vision_config.update({"projector_input_dim": 8, "projector_output_dim": 8, "vision_output_dim": 8})
    (model := transformers.Llama4ForConditionalGeneration(config).eval()).save_pretrained(tmp_path / "model")
    assert_loads_as(model.language_model, tmp_path / "model", tmp_path, task="causal-lm", seq_len=8)


def test_half_precision_weights_run_in_fp32(tmp_path):
    model = tiny.model(CLASSIFIER).bfloat16()
    model.save_pretrained(tmp_path / "model")
    assert_loads_as(model.float(), tmp_path / "model", tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_by_notepad(tmp_path, folder, encoding):
    config = folder / "config.json"
    config.write_text(config.read_text(), encoding=encoding, newline="\r\n")
    assert_loads_as(tiny.model(CLASSIFIER), folder, tmp_path)


def test_a_config_cannot_choose_code_from_the_hub(tmp_path, folder):
    edit_json(folder / "config.json", attn_implementation="somebody/kernel", return_dict=False)
    model = load_model(folder, tmp_path).entries["forward"].boundary.model
    assert model.config._attn_implementation == "sdpa"


def lora(base, task_type, folder):
    config = peft.LoraConfig(task_type=task_type, r=2, target_modules=["query", "value"], init_lora_weights=False)
    model = peft.get_peft_model(base, config).eval()
    model.save_pretrained(folder)
    return model


def test_a_lora_adapter_is_merged_with_its_own_head(tmp_path):
    base = tiny.save("BertModel", tmp_path / "base")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=5)
    model = lora(model, "SEQ_CLS", tmp_path / "adapter")
    edit_json(tmp_path / "adapter" / "adapter_config.json", base_model_name_or_path="base")
    assert_loads_as(model, tmp_path / "adapter", tmp_path)
    assert not any("lora" in name for name in load_model(tmp_path / "adapter", tmp_path).tensors())

    weights = load_file(tmp_path / "adapter" / "adapter_model.safetensors")
    save_file(
        {k: v for k, v in weights.items() if "query" not in k}, tmp_path / "adapter" / "adapter_model.safetensors"
    )
    with pytest.raises(RequestError, match="adapter lacks weights"):
        load_model(tmp_path / "adapter", tmp_path)


def adapter_over(base_class, auto_class, tmp_path, added_tokens=0, labels=None, **config):
    base = auto_class.from_pretrained(
        tiny.save(base_class, tmp_path / "base"), **{"num_labels": labels} if labels else {}
    )
    if added_tokens:
        base.resize_token_embeddings(tiny.VOCABULARY + added_tokens)
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, init_lora_weights=False, **config)).eval()
    model.save_pretrained(tmp_path / "adapter")
    return model


@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["c_attn", "lm_head"]},
        {"target_modules": ["c_attn"], "added_tokens": 4},
        {"target_modules": ["c_attn"], "added_tokens": 2, "trainable_token_indices": [99, 100]},
    ],
    ids=["tied output layer", "added tokens", "trainable tokens"],
)
def test_language_model_adapters(tmp_path, options):
    model = adapter_over(
        "GPT2LMHeadModel", transformers.AutoModelForCausalLM, tmp_path, task_type="CAUSAL_LM", **options
    )
    assert_loads_as(model, tmp_path / "adapter", tmp_path, task="causal-lm")
    ids, _ = load_model(tmp_path / "adapter", tmp_path).specs
    assert ids.value_range == (0, 98 + options.get("added_tokens", 0))


def test_an_encoder_decoders_adapter(tmp_path):
    adapter_over("T5ForConditionalGeneration", transformers.AutoModelForSeq2SeqLM, tmp_path, task_type="SEQ_2_SEQ_LM")
    load = load_model(tmp_path / "adapter", tmp_path)
    assert (load.generation.has_encoder, load.notes) == (True, ["The adapter is merged into its base model."])


def test_an_adapters_head_may_be_wider_than_its_model(tmp_path):
    auto_class = transformers.AutoModelForSequenceClassification
    model = adapter_over("RobertaModel", auto_class, tmp_path, labels=30, task_type="SEQ_CLS")
    assert_loads_as(model, tmp_path / "adapter", tmp_path)


@pytest.mark.parametrize(
    ("base", "task_type", "task"),
    [("BertForMaskedLM", None, "feature-extraction"), ("ViTModel", "FEATURE_EXTRACTION", "image-feature-extraction")],
)
def test_an_adapter_for_features(tmp_path, base, task_type, task):
    adapter_over(base, transformers.AutoModel, tmp_path, task_type=task_type, target_modules=r".*\.(query|q_proj)")
    source, case = open_model(tmp_path / "adapter", tmp_path)
    assert (case.task, "last_hidden_state" in outputs_of(source.load(case))) == (task, True)


def test_an_adapter_saved_beside_its_base(tmp_path, folder):
    model = lora(tiny.model(CLASSIFIER), None, folder)
    assert_loads_as(model, folder, tmp_path)


def test_an_adapter_whose_base_is_gone(tmp_path):
    lora(tiny.model(CLASSIFIER), "SEQ_CLS", tmp_path / "adapter")
    edit_json(tmp_path / "adapter" / "adapter_config.json", base_model_name_or_path=str(tmp_path / "gone"))
    with pytest.raises(RequestError, match="base_model_name_or_path"):
        load_model(tmp_path / "adapter", tmp_path)


def test_a_new_head_must_be_asked_for_and_is_seeded(tmp_path):
    base = tiny.save("BertForMaskedLM", tmp_path / "base")
    with pytest.raises(RequestError, match=r"classifier.weight.*--num-labels"):
        load_model(base, tmp_path, task="text-classification")
    loads = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        loads.append(load_model(base, tmp_path, task="text-classification", num_labels=3))
    assert outputs_of(loads[0])["logits"].shape == (1, 3)
    assert torch.equal(outputs_of(loads[0])["logits"], outputs_of(loads[1])["logits"])
    assert "head is new" in loads[0].notes[0]


def test_a_new_head_does_not_excuse_a_missing_layer(tmp_path, folder):
    weights = load_file(folder / "model.safetensors")
    del weights["bert.encoder.layer.0.output.dense.weight"]
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(RequestError, match=r"layer.0.output.dense.weight"):
        load_model(folder, tmp_path, num_labels=4)


def test_features_have_no_made_up_pooler(tmp_path):
    folder = tiny.save("BertForMaskedLM", tmp_path / "base")
    assert list(outputs_of(load_model(folder, tmp_path, task="feature-extraction"))) == ["last_hidden_state"]
    (folder / "modules.json").write_text("[]")
    assert open_model(folder, tmp_path)[1].task == "feature-extraction"


def test_random_weights_need_only_a_config_and_carry_a_signal(tmp_path):
    transformers.MobileNetV2Config(image_size=64, depth_multiplier=0.35).save_pretrained(tmp_path / "model")
    with pytest.raises(RequestError, match="--weights random"):
        load_model(tmp_path / "model", tmp_path)
    one, other = (outputs_of(load_model(tmp_path / "model", tmp_path, weights="random")) for _ in range(2))
    assert torch.equal(one["pooler_output"], other["pooler_output"])
    assert one["pooler_output"].abs().mean() > 0.01


def test_remote_code_runs_only_when_trusted(tmp_path, folder, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    (folder / "own.py").write_text(
        f"import pathlib, transformers\npathlib.Path({str(tmp_path / 'ran')!r}).touch()\n"
        "class OwnConfig(transformers.BertConfig):\n    model_type = 'own'\n"
        "class Own(transformers.BertForSequenceClassification):\n    config_class = OwnConfig\n"
    )
    auto_map = {"AutoConfig": "own.OwnConfig", "AutoModelForSequenceClassification": "own.Own"}
    edit_json(folder / "config.json", model_type="own", architectures=["Own"], auto_map=auto_map)
    with pytest.raises(RequestError, match="--trust-remote-code"):
        load_model(folder, tmp_path)
    assert not (tmp_path / "ran").exists()
    assert_loads_as(tiny.model(CLASSIFIER), folder, tmp_path, trust_remote_code=True)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "config.json").write_text("{"), "config.json .* cannot be read"),
        (lambda folder: edit_json(folder / "config.json", model_type="shark"), "no model_type 'shark'"),
        (lambda folder: os.truncate(folder / "model.safetensors", 999), "files are whole"),
        (lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs.x/spec"), "git lfs pull"),
        (lambda folder: shutil.move(folder / "config.json", folder / "checkpoint-5"), "my model/checkpoint-5"),
    ],
)
def test_damaged_folders(tmp_path, folder, damage, message):
    (folder / "checkpoint-5").mkdir()
    damage(folder)
    with pytest.raises(RequestError, match=message):
        load_model(folder, tmp_path)
