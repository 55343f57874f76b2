import numpy as np
import pytest

from sharkbench.errors import RequestError
from sharkbench.tasks import scenario_of_task
from tests import tiny
from tests.support import build_artifact, load_model, open_model, verdict_on

IDS = np.ones((1, 4), int)
TASKS = [
    ("BertModel", "feature-extraction", ["last_hidden_state", "pooler_output"]),
    ("GPT2ForSequenceClassification", "text-classification", ["logits"]),
    ("RobertaForTokenClassification", "token-classification", ["logits"]),
    ("BertForQuestionAnswering", "question-answering", ["start_logits", "end_logits"]),
    ("BertForMaskedLM", "fill-mask", ["logits"]),
    ("ResNetForImageClassification", "image-classification", ["logits"]),
    ("ViTModel", "image-feature-extraction", ["last_hidden_state", "pooler_output"]),
]


@pytest.mark.parametrize(("class_name", "task", "outputs"), TASKS)
def test_the_task_is_inferred(tmp_path, class_name, task, outputs):
    source, case = open_model(tiny.save(class_name, tmp_path / "model"), tmp_path, batch_size=3, seq_len=11)
    load = source.load(case)
    assert case.task == task
    assert [spec.name for spec in load.entries["forward"].entry_point.outputs] == outputs


def check_compiles_right(class_name, scratch):
    load = load_model(tiny.save(class_name, scratch / "model"), scratch, batch_size=3, seq_len=11)
    assert verdict_on(build_artifact(load, scratch)).fault is None


@pytest.mark.parametrize("class_name", ["GPT2ForSequenceClassification", "ResNetForImageClassification"])
@pytest.mark.slow
def test_it_compiles_right(tmp_path, class_name):
    check_compiles_right(class_name, tmp_path)


@pytest.mark.parametrize(
    ("task", "scenario"),
    [("translation", "generation"), ("causal-lm", "forward"), ("automatic-speech-recognition", None), (None, None)],
)
def test_the_scenario_that_a_tasks_name_tells(task, scenario):
    assert scenario_of_task(task) == scenario


def test_only_seeded_weights_on_generated_inputs_are_public_in_a_folder(tmp_path, bert_folder):
    np.savez(tmp_path / "in.npz", input_ids=IDS)
    requests = ({"weights": "random"}, {}, {"weights": "random", "inputs": str(tmp_path / "in.npz")})
    opened = [open_model(bert_folder, tmp_path, **options) for options in requests]
    assert [source.is_public(case) for source, case in opened] == [True, False, False]


def test_inputs_are_seeded_in_range_and_really_padded(tmp_path):
    folder = tiny.save("RobertaModel", tmp_path / "model")
    entry, again = (load_model(folder, tmp_path, batch_size=3, seq_len=20).entries["forward"] for _ in range(2))
    sets = [entry.example] + [each for (each,) in entry.samples()]
    assert np.array_equal(entry.example["input_ids"], again.example["input_ids"])
    assert len({each["input_ids"].tobytes() for each in sets}) == 4
    assert sets[1]["attention_mask"][0].all()
    for inputs in sets:
        ids, mask = inputs["input_ids"], inputs["attention_mask"]
        assert 0 <= ids.min() <= ids.max() < tiny.VOCABULARY
        assert np.array_equal(ids == 1, mask == 0)
        assert mask[:, 0].all() and not mask.all() and (np.diff(mask) <= 0).all()


@pytest.mark.parametrize(("class_name", "limit"), [("BertModel", 40), ("RobertaModel", 38), ("GPT2Model", 40)])
def test_the_length_limit(tmp_path, class_name, limit):
    folder = tiny.save(class_name, tmp_path / "model")
    assert load_model(folder, tmp_path).entries["forward"].entry_point.outputs[0].shape[1] == limit
    (folder / "model.safetensors").unlink()  # It is known before any weights are needed.
    with pytest.raises(RequestError, match=f"--seq-len {limit} or less"):
        open_model(folder, tmp_path, seq_len=limit + 1)


@pytest.mark.parametrize(
    ("class_name", "options", "message"),
    [
        ("BertModel", {"task": "juggling"}, "Use one of: text-classification"),
        ("BertModel", {"task": "image-classification"}, "cannot do --task image-classification.*fill-mask"),
        ("ViTModel", {"task": "feature-extraction"}, "image-feature-extraction"),
        ("BertModel", {"num_labels": 3}, "needs a task with labels"),
        ("BertForMultipleChoice", {}, "BertForMultipleChoice.*--task"),
    ],
)
def test_a_task_that_does_not_fit(tmp_path, class_name, options, message):
    with pytest.raises(RequestError, match=message):
        open_model(tiny.save(class_name, tmp_path / "model"), tmp_path, **options)


def test_the_users_inputs_set_the_shapes(tmp_path, bert_folder):
    ids = np.arange(14, dtype=np.int32).reshape(2, 7)
    np.savez_compressed(tmp_path / "in.npz", attention_mask=np.ones((2, 7), bool), input_ids=ids)
    source, case = open_model(bert_folder, tmp_path, inputs=str(tmp_path / "in.npz"))
    entry = source.load(case).entries["forward"]
    timed, *others = (alternatives[0] for alternatives in entry.samples())
    assert (case.batch_size, case.seq_len) == (2, 7)
    assert np.array_equal(timed["input_ids"], ids)
    assert timed["input_ids"].dtype == timed["attention_mask"].dtype == np.int64
    assert not any(each["attention_mask"].all() for each in others)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": IDS}, "must hold input_ids"),
        ({"input_ids": IDS[0]}, r"\[batch, length\]"),
        ({"input_ids": IDS, "mask": IDS}, "has mask, which the model does not take"),
        ({"input_ids": IDS * 99}, "from 0 to 98"),
        ({"input_ids": IDS * 1.5}, "do not fit"),
        ({"input_ids": IDS, "attention_mask": IDS[:, :2]}, r"attention_mask has shape \[1, 2\]"),
        ({"input_ids": np.ones((1, 41), int)}, "limit of 40"),
        ({"input_ids": np.array([{}], object)}, "not a readable .npz"),
        ({"input_ids": np.array(["text"])}, "not an array with numbers"),
        ({}, "holds no arrays"),
    ],
)
def test_bad_inputs_files(tmp_path, bert_folder, arrays, message):
    np.savez(tmp_path / "in.npz", **arrays)
    with pytest.raises(RequestError, match=message):
        open_model(bert_folder, tmp_path, inputs=str(tmp_path / "in.npz"))
