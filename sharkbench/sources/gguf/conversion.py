"""Writes the config and the tokenizer of a GGUF model, and the index of its weights, in a worker."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import gguf
import torch
import transformers

from sharkbench.core.case import Case
from sharkbench.errors import RequestError
from sharkbench.processing.resolved import Resolved
from sharkbench.sources.gguf.config import ROPE_TENSORS, architecture_of, config_of
from sharkbench.sources.gguf.header import Header, read_header
from sharkbench.sources.gguf.tokenizer import WITHOUT_TEXTS, Vocabulary
from sharkbench.sources.quantised.formats import GGUF, GGUF_INDEX
from sharkbench.sources.quantised.ggml import GgmlWeight, can_read
from sharkbench.tasks.refusing import refusing
from sharkbench.text import some_of

PROBE = "It's CamelCase,  1234567 times.\n\n"


def write_checkpoint(output: Path, paths: list[Path], with_weights: bool) -> None:
    header = read_header(paths)
    with refusing(Case(header.name), "Transformers"):
        vocabulary = Vocabulary(header)
        config = config_of(header, vocabulary.token_ids())
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(config)
        index = _index(header, model) if with_weights else {}
        (output / GGUF_INDEX).write_text(json.dumps({name: asdict(each) for name, each in index.items()}))
        config.architectures = [type(model).__name__]
        config.quantization_config = {"quant_method": GGUF, "tensor_types": _matrix_types(header)}
        config.save_pretrained(output)
        model.generation_config.save_pretrained(output)
        try:
            _save_tokenizer(output, header, vocabulary)
        except RequestError as error:  # Token ids still run.
            Resolved(refusal=str(error)).save(output)


def _save_tokenizer(output: Path, header: Header, vocabulary: Vocabulary) -> None:
    """For some architectures Transformers puts its own rules in place of a saved tokenizer's."""
    tokenizer = vocabulary.tokenizer(architecture_of(header).strips_after_special_tokens)
    files = tokenizer.save_pretrained(output)
    if transformers.AutoTokenizer.from_pretrained(output).encode(PROBE) != tokenizer.encode(PROBE):
        for file in files:
            Path(file).unlink(missing_ok=True)
        raise RequestError(f"{header.name} has a tokenizer that is not its architecture's usual one. {WITHOUT_TEXTS}")


def _matrix_types(header: Header) -> list[str]:
    """The commonest first."""
    counts: Counter[str] = Counter()
    for _, tensor in header.tensors.values():
        if len(tensor.shape) > 1:
            counts[tensor.tensor_type.name] += tensor.n_elements
    return [name for name, _ in counts.most_common()]


def _index(header: Header, model: Any) -> dict[str, GgmlWeight]:
    """Every parameter must have its tensors, and every tensor its parameter."""
    types = {tensor.tensor_type.name for _, tensor in header.tensors.values()}
    if unreadable := sorted(each for each in types if not can_read(each)):
        raise RequestError(
            f"{header.name} has tensors of type {', '.join(unreadable)}, which cannot be read. "
            "Pass a file of another type, such as Q4_K_M or Q8_0, or use --weights random."
        )
    config, architecture = model.config, architecture_of(header)
    kind = next(each for each, name in gguf.MODEL_ARCH_NAMES.items() if name == header.architecture)
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    heads = {"attn_q": config.num_attention_heads, "attn_k": config.num_key_value_heads}
    index, unused = {}, header.tensors.keys() - set(ROPE_TENSORS)
    for name, parameter in model.named_parameters():
        pieces, shape = _tensor_names(name, names), list(parameter.shape)
        expected = shape if len(pieces) == 1 else [shape[0], shape[1] // len(pieces), *shape[2:]]
        places = []
        for piece in pieces:
            if piece not in header.tensors:
                raise header.refusal(f"no tensor {piece}")
            path, tensor = header.tensors[piece]
            if (found := tensor.shape.tolist()[::-1]) != expected:
                raise header.refusal(f"a {piece} of shape {found}, where its settings give {expected}")
            places.append((str(path), tensor.data_offset, tensor.n_bytes, tensor.tensor_type.name))
        unused -= set(pieces)
        role = pieces[0].split(".")[-2]
        rotary_heads = heads.get(role, 0) * architecture.neighbouring_pairs
        index[name] = GgmlWeight(places, shape, rotary_heads, architecture.norm_excess * role.endswith("norm"))
    if unused:
        raise header.refusal(f"tensors that {type(model).__name__} has no place for: {some_of(sorted(unused), 5)}")
    return index


def _tensor_names(parameter: str, names: gguf.TensorNameMap) -> list[str]:
    """Transformers joins the experts' gate and up matrices, which the file keeps apart."""
    if ".experts." in parameter:
        layer, matrices = parameter.split(".")[2], parameter.rpartition(".")[2].removesuffix("_proj")
        return [f"blk.{layer}.ffn_{each}_exps.weight" for each in matrices.split("_")]
    return [names.get_name(parameter, (".weight", ".bias")) or parameter]
