"""The tasks, by the Hub's names. Each says which Transformers class serves it, and what goes in."""

from dataclasses import dataclass

from sharkbench.core.errors import RequestError


@dataclass(frozen=True)
class Task:
    """`mapping` names Transformers' table from model types to classes. `head` is the end of such a class's name."""

    name: str
    auto_class: str
    mapping: str
    head: str | None
    main_input: str = "input_ids"
    has_labels: bool = False
    generates: bool = False


TASKS = {
    task.name: task
    for task in (
        Task(
            "text-classification",
            "AutoModelForSequenceClassification",
            "MODEL_FOR_SEQUENCE_CLASSIFICATION",
            "ForSequenceClassification",
            has_labels=True,
        ),
        Task(
            "token-classification",
            "AutoModelForTokenClassification",
            "MODEL_FOR_TOKEN_CLASSIFICATION",
            "ForTokenClassification",
            has_labels=True,
        ),
        Task(
            "question-answering",
            "AutoModelForQuestionAnswering",
            "MODEL_FOR_QUESTION_ANSWERING",
            "ForQuestionAnswering",
            has_labels=True,
        ),
        Task("text-generation", "AutoModelForCausalLM", "MODEL_FOR_CAUSAL_LM", "ForCausalLM", generates=True),
        Task(
            "text2text-generation",
            "AutoModelForSeq2SeqLM",
            "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM",
            "ForConditionalGeneration",
            generates=True,
        ),
        Task(
            "automatic-speech-recognition",
            "AutoModelForSpeechSeq2Seq",
            "MODEL_FOR_SPEECH_SEQ_2_SEQ",
            "ForConditionalGeneration",
            "input_features",
            generates=True,
        ),
        Task("causal-lm", "AutoModelForCausalLM", "MODEL_FOR_CAUSAL_LM", "ForCausalLM"),
        Task("fill-mask", "AutoModelForMaskedLM", "MODEL_FOR_MASKED_LM", "ForMaskedLM"),
        Task(
            "image-classification",
            "AutoModelForImageClassification",
            "MODEL_FOR_IMAGE_CLASSIFICATION",
            "ForImageClassification",
            "pixel_values",
            has_labels=True,
        ),
        Task("feature-extraction", "AutoModel", "MODEL", None),
        Task("image-feature-extraction", "AutoModel", "MODEL", None, "pixel_values"),
    )
}
# The Hub's other names for what an encoder-decoder does.
TEXT_TO_TEXT = ("text-generation", "summarization", "translation")


def task_named(name: str, has_encoder: bool = True) -> Task:
    if name in TEXT_TO_TEXT and (has_encoder or name not in TASKS):
        name = "text2text-generation"
    if name not in TASKS:
        raise RequestError(f"--task {name} is not supported. Use one of: {', '.join(TASKS)}.")
    return TASKS[name]
