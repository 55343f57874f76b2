"""Gives a Transformers model to ONNX Runtime GenAI's own model builder."""

import json
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from onnxruntime_genai.models import builder
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from transformers import PreTrainedTokenizerFast

from sharkbench.core.generation import PADDING
from sharkbench.engines.ort_genai.library import CONFIG, GRAPH
from sharkbench.errors import StageError, summarise

LOCAL_ONLY = {"hf_token": "false", "hf_remote": "false"}


def refusal(reason: str) -> StageError:
    return StageError("capture", f"{reason} Leave out ort-genai.", lasting=True)


def export(model: Any, folder: Path, precision: str, options: Mapping[str, str]) -> None:
    """The builder reads only checkpoints, and the model may have been cut or drawn at random, so it is saved anew."""
    with TemporaryDirectory(dir=folder) as scratch:
        checkpoint, built = Path(scratch, "checkpoint"), Path(scratch, "built")
        model.save_pretrained(checkpoint)
        # It insists on a tokenizer with an end token, though every engine gets token ids.
        tokenizer = Tokenizer(WordLevel({"end": 0}, "end"))
        PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="end").save_pretrained(checkpoint)
        arguments = None, str(checkpoint), str(built), precision, "cpu", str(Path(scratch, "cache"))
        pairs = [f"{name}={value}" for name, value in {**options, **LOCAL_ONLY}.items()]
        try:
            parsed = builder.parse_extra_options(*arguments, pairs)
            _spell_out(parsed["hf_details"]["hf_config"])
            builder.create_model(*arguments, **parsed)
        except NotImplementedError as error:
            detail = summarise(error).replace(str(checkpoint), type(model).__name__)
            raise refusal(f"ONNX Runtime GenAI's builder cannot export this model. {detail}") from error
        for name in (GRAPH, f"{GRAPH}.data"):
            (built / name).rename(folder / name)
        config = json.loads((built / CONFIG).read_text(encoding="utf-8"))
    # Every engine takes all its steps. It must have an end token, so it gets one that is rarely chosen.
    config["model"] |= {"eos_token_id": config["model"]["vocab_size"] - 1, "pad_token_id": PADDING}
    (folder / CONFIG).write_text(json.dumps(config, indent=4), encoding="utf-8")


def _spell_out(config: Any) -> None:
    """The builder reads rotary settings where Transformers 4 wrote them, and slides only the layers that say so."""
    if getattr(config, "sliding_window", None) and not getattr(config, "layer_types", None):
        config.layer_types = ["sliding_attention"] * config.num_hidden_layers
    if "sliding_attention" in (rope := getattr(config, "rope_parameters", None) or {}):
        config.rope_local_base_freq = rope["sliding_attention"]["rope_theta"]
        rope.update(rope["full_attention"])
