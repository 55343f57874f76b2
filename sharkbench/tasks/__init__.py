"""The tasks, by the Hub's names. Each says which Transformers class serves it, and what goes in."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from sharkbench.core.tasks import (
    ALIASES,
    AUDIO,
    AUDIO_AND_TEXT,
    DIFFUSION_PARTS,
    IMAGE,
    IMAGE_AND_TEXT,
    SENTENCE_EMBEDDING,
    TEXT,
)
from sharkbench.errors import RequestError


@dataclass(frozen=True)
class Task:
    """`mapping` names Transformers' table from model types to classes. `head` is the end of such a class's name.

    Without a mapping, classes are found by that name. `scenario` is the name of the Scenario that runs it.
    `more_inputs` go to a model that takes them. `towers` holds each entry point's main input.
    """

    name: str
    main_input: str = "input_ids"
    auto_class: str = "AutoModel"
    mapping: str | None = "MODEL"
    head: str | None = None
    has_labels: bool = False
    scenario: str = "forward"
    more_inputs: tuple[str, ...] = ()
    towers: tuple[tuple[str, str], ...] = ()


def _headed(name: str, kind: str, main_input: str = "input_ids", **fields: Any) -> Task:
    """The task of AutoModelFor`kind`. Its other names follow from that, unless `fields` give them."""
    words = re.findall(r"[A-Z][a-z]+|[A-Z]+|\d", kind)
    names: dict[str, Any] = {"mapping": "_".join(["MODEL_FOR", *words]).upper(), "head": f"For{kind}"}
    return Task(name, main_input, f"AutoModelFor{kind}", **names | fields)


_labelled = partial(_headed, has_labels=True)
_seq2seq = partial(_headed, head="ForConditionalGeneration", scenario="generation")
SPEECH, FEATURE_EXTRACTION = "automatic-speech-recognition", "feature-extraction"
# Of audio encoders and codecs, video and time series models, and vision towers that take patches.
OTHER_MAIN_INPUTS = (
    "input_features", "input_values", "audio_mel", "pixel_values_videos", "past_values", "hidden_states", "latents",
    "inputs_embeds",
)  # fmt: skip
# A name that stands twice is served by the first that the model can do.
TASKS = (
    _labelled("text-classification", "SequenceClassification"),
    _labelled("token-classification", "TokenClassification"),
    _labelled("question-answering", "QuestionAnswering"),
    _headed("text-generation", "CausalLM", scenario="generation"),
    _seq2seq("text2text-generation", "Seq2SeqLM", mapping="MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM"),
    _seq2seq(SPEECH, "SpeechSeq2Seq", "input_features"),
    _headed(SPEECH, "CTC", "input_values"),
    _headed(SPEECH, "CTC", "input_features"),
    _headed("causal-lm", "CausalLM"),
    _headed("fill-mask", "MaskedLM"),
    _labelled("image-classification", "ImageClassification", "pixel_values"),
    _labelled("video-classification", "VideoClassification", "pixel_values"),
    _labelled("video-classification", "VideoClassification", "pixel_values_videos"),
    _labelled("object-detection", "ObjectDetection", "pixel_values", more_inputs=("pixel_mask",)),
    _labelled("image-segmentation", "SemanticSegmentation", "pixel_values"),
    _headed(
        "masked-image-modeling", "MaskedImageModeling", "pixel_values", mapping=None, more_inputs=("bool_masked_pos",)
    ),
    _labelled("audio-classification", "AudioClassification", "input_values"),
    _labelled("audio-classification", "AudioClassification", "input_features"),
    _headed("time-series-forecasting", "Prediction", "past_values", mapping=None),
    Task(IMAGE_AND_TEXT, towers=((TEXT, "input_ids"), (IMAGE, "pixel_values"))),
    Task(AUDIO_AND_TEXT, towers=((TEXT, "input_ids"), (AUDIO, "input_features"))),
    Task(FEATURE_EXTRACTION),
    Task("image-feature-extraction", "pixel_values"),
    *(Task(FEATURE_EXTRACTION, name) for name in OTHER_MAIN_INPUTS),
    Task(SENTENCE_EMBEDDING),
)
# The Hub's other names for what an encoder-decoder does.
TEXT_TO_TEXT = ("text-generation", "summarization", "translation")


def tasks_named(name: str, has_encoder: bool = True) -> list[Task]:
    if name in TEXT_TO_TEXT and (has_encoder or name != "text-generation"):
        name = "text2text-generation"
    if not (found := [task for task in TASKS if task.name == ALIASES.get(name, name)]):
        raise RequestError(
            f"--task {name} is not supported. Use one of: {', '.join(dict.fromkeys(task.name for task in TASKS))}; "
            f"or, for a diffusion pipeline: {', '.join(DIFFUSION_PARTS)}."
        )
    return found


def scenario_of_task(name: str | None) -> str | None:
    """The name of a task's scenario, or None if only the model can tell."""
    name = "text2text-generation" if name in TEXT_TO_TEXT else name
    scenarios = {task.scenario for task in TASKS if task.name == name}
    return scenarios.pop() if len(scenarios) == 1 else None
