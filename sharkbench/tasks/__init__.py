"""The tasks, by the Hub's names. Each says which Transformers class serves it, and what goes in."""

from dataclasses import dataclass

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

    Without a mapping, classes are found by that name. `more_inputs` go to a model that takes them.
    `towers` holds each entry point's main input.
    """

    name: str
    auto_class: str
    mapping: str | None
    head: str | None
    main_input: str = "input_ids"
    has_labels: bool = False
    generates: bool = False
    more_inputs: tuple[str, ...] = ()
    towers: tuple[tuple[str, str], ...] = ()


def _labelled(name: str, kind: str, main_input: str = "input_ids", more_inputs: tuple[str, ...] = ()) -> Task:
    mapping = "".join(f"_{letter}" if letter.isupper() else letter.upper() for letter in kind)
    return Task(name, f"AutoModelFor{kind}", f"MODEL_FOR{mapping}", f"For{kind}", main_input, True, False, more_inputs)


def _two_towers(name: str, kind: str, main_input: str) -> Task:
    return Task(name, "AutoModel", "MODEL", None, towers=((TEXT, "input_ids"), (kind, main_input)))


SPEECH = "automatic-speech-recognition"
# A name that stands twice is served by the first that the model can do.
TASKS = (
    _labelled("text-classification", "SequenceClassification"),
    _labelled("token-classification", "TokenClassification"),
    _labelled("question-answering", "QuestionAnswering"),
    Task("text-generation", "AutoModelForCausalLM", "MODEL_FOR_CAUSAL_LM", "ForCausalLM", generates=True),
    Task(
        "text2text-generation",
        "AutoModelForSeq2SeqLM",
        "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM",
        "ForConditionalGeneration",
        generates=True,
    ),
    Task(
        SPEECH,
        "AutoModelForSpeechSeq2Seq",
        "MODEL_FOR_SPEECH_SEQ_2_SEQ",
        "ForConditionalGeneration",
        "input_features",
        generates=True,
    ),
    Task(SPEECH, "AutoModelForCTC", "MODEL_FOR_CTC", "ForCTC", "input_values"),
    Task("causal-lm", "AutoModelForCausalLM", "MODEL_FOR_CAUSAL_LM", "ForCausalLM"),
    Task("fill-mask", "AutoModelForMaskedLM", "MODEL_FOR_MASKED_LM", "ForMaskedLM"),
    _labelled("image-classification", "ImageClassification", "pixel_values"),
    _labelled("object-detection", "ObjectDetection", "pixel_values", ("pixel_mask",)),
    _labelled("image-segmentation", "SemanticSegmentation", "pixel_values"),
    Task(
        "masked-image-modeling",
        "AutoModelForMaskedImageModeling",
        None,
        "ForMaskedImageModeling",
        "pixel_values",
        more_inputs=("bool_masked_pos",),
    ),
    _labelled("audio-classification", "AudioClassification", "input_values"),
    _labelled("audio-classification", "AudioClassification", "input_features"),
    _two_towers(IMAGE_AND_TEXT, IMAGE, "pixel_values"),
    _two_towers(AUDIO_AND_TEXT, AUDIO, "input_features"),
    Task("feature-extraction", "AutoModel", "MODEL", None),
    Task("image-feature-extraction", "AutoModel", "MODEL", None, "pixel_values"),
    Task(SENTENCE_EMBEDDING, "AutoModel", "MODEL", None),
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


def always_generates(name: str | None) -> bool:
    return name in TEXT_TO_TEXT or {task.generates for task in TASKS if task.name == name} == {True}
