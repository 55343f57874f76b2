"""Rules that shrink a config's settings. They go by the fields' names, and know no model."""

import copy
import re
from collections.abc import Callable, Iterator
from typing import Any

Settings = dict[str, Any]
Rule = Callable[[Settings], None]

VOCABULARY, IMAGE_SIDE, PATCHES_A_SIDE = 256, 64, 4
MODEL_WIDTHS = ("hidden_size", "d_model", "n_embd", "embed_dim", "dim", "hidden_dim", "emb_dim", "embedding_dim")
# An indexer keeps its heads. With few, many of its scores are equal, and `topk` may pick any of those.
HEADS = r"(?!index\w*_n_heads)(\w+_)?(n|num)_(\w+_)?heads?|\w*attention_heads|num_query_groups|heads"
SHARED_HEADS = r"\w*(key_value|_kv_|query_groups)\w*"
# A head's own size, which many other fields follow from, always stays.
NOT_WIDTHS = r"\w*(head|kv|patch|image|vocab|window|chunk|state|kernel)"
WIDTHS = rf"(?!{NOT_WIDTHS})\w*(size|dim|width|channels|d_model|d_ssm|upsample_groups)"
LAYERS = r"(\w+_)?(num|n)_(\w+_)?layers?|\w*(encoder|decoder)_layers|layers|depth|[lxr]_layers"
NOT_LAYERS = r"num_feat_extract_layers|\w*(shared|dense|nextn|mtp|first|last|conv)\w*"
LAYER_NUMBERS = r"\w*(layers|feature_layer|layer_ids|indexes|indices|idxs|blocks)"
# The most that a field keeps, by its name.
CEILINGS = {
    r"\w*(intermediate_size(_mlp)?|intermediate_dim|ffn_dim|ffn_hidden_size|feed_?forward\w*_(size|dim))": 96,
    r"\w*(d_ff|dff|dim_ff|d_inner|n_inner|mlp_dim|dim_feedforward|linear_units|moe_hidden_size|expert_dim)": 96,
    r"(\w+_)?(num|n)_(local_|routed_)?experts|zero_expert_num": 8,
    r"num_experts_per_tok(en)?|moe_topk|moe_k|top_k_experts|(mamba_)?n_?groups?|num_expert_group": 2,
    r"topk_group|first_k_dense_replace|num_dense_layers|num_kv_shared_layers": 1,
    r"\w*lora_rank|hidden_size_per_layer_input|codebook_size|(mamba_d|ssm)_state(_size)?|state_size": 32,
    r"\w*max_position_embeddings|n_positions|n_ctx|max_seq_len|max_(en|de)coder_position_embeddings": 512,
    r"\w*vocab_size\w*|\w*_vocab": VOCABULARY,
    r"hc_sinkhorn_iters": 3,
    r"num_frames|frames_per_clip|num_filters": 8,
    r"context_length": 512,
}
# These bring what long inputs would meet within the reach of short ones.
EXTENTS = {
    r"sliding_window(_size)?|attention_chunk_size|local_attention|attention_window(_size)?|index_topk": 8,
    r"(mamba_)?chunk_size|num_queries|local_radius|global_block_size|\w+_attn_chunk_length": 8,
    r"max_source_positions|max_length": 64,
}
STAGE_DEPTHS = r"depths?|num_block_repeats|stage_num_blocks|stage_numb_of_layers|block_sizes|n_attn_blocks"
STAGE_WIDTHS = r"hidden_sizes|conv_dim|embed_dims?|tdnn_dim|\w+_channels|embedding_size|\w*hidden_(size|dim)|d_model"


def shrunk(settings: Settings, rules: list[Rule]) -> Settings:
    settings = copy.deepcopy(settings)
    for rule in rules:
        rule(settings)
    return settings


def lower_ceilings(settings: Settings) -> None:
    _cap(settings, CEILINGS)
    new_ids: dict[int, int] = {}
    for section in _sections(settings):
        for name, value in _fields(section, r"\w*token_(id|index)|pad_id|\w+_index_id"):
            ids = [
                new_ids.setdefault(each, VOCABULARY - 1 - len(new_ids)) if each >= VOCABULARY else each
                for each in _listed(value)
            ]
            section[name] = ids if isinstance(value, list) else ids[0]


def shorten(settings: Settings) -> None:
    _cap(settings, EXTENTS)


def crop_images(settings: Settings) -> None:
    for section in _sections(settings):
        patch = section.get("patch_size")
        has_stages = any(isinstance(value, list) for _, value in _fields(section, STAGE_DEPTHS))
        side = PATCHES_A_SIDE * _listed(patch)[-1] if patch and not has_stages else IMAGE_SIDE
        _cap_in(section, "image_size|img_size|crop_size", side)
        if patch and "image_embedding_size" in section:
            section["image_embedding_size"] = section["image_size"] // patch


def narrow(settings: Settings) -> None:
    """Takes away heads, and shrinks in proportion whatever is as wide as they are together."""
    sections = list(_sections(settings))
    own = [_fewer_heads(section) for section in sections]
    everywhere = {old: new for widths in reversed(own) for old, new in widths.items()}
    for section, widths in zip(sections, own, strict=True):
        for name, value in _fields(section, f"{WIDTHS}|{'|'.join(MODEL_WIDTHS)}"):
            if isinstance(value, int):
                section[name] = (everywhere | widths).get(value, value)


def narrow_stages(settings: Settings) -> None:
    """For the channels of convolutions, and for models whose stages differ in width."""
    for section in _sections(settings):
        staged = _fields(section, STAGE_WIDTHS)
        if any(isinstance(value, list) for _, value in staged) and not _heads_in(section):
            for name, value in staged:
                section[name] = _each(value, lambda size: size // 4 if size % 16 == 0 else size)
        _cap_in(section, "conv_dim|tdnn_dim", 32)


def shallow(depth: int) -> Rule:
    """Keeps `depth` layers, or one of each kind if there are more kinds. A first stage keeps two: they may differ."""

    def rule(settings: Settings) -> None:
        for section in _sections(settings):
            for name, value in _fields(section, STAGE_DEPTHS):
                if isinstance(value, list):
                    section[name] = [min(count, depth - bool(stage)) for stage, count in enumerate(value)]
            counts = [each for each in _fields(section, LAYERS) if not re.fullmatch(NOT_LAYERS, each[0])]
            staged = any(isinstance(value, list) for _, value in _fields(section, f"{STAGE_DEPTHS}|hidden_sizes"))
            for old in {count for _, count in counts if isinstance(count, int) and count > depth and not staged}:
                kept = _keep_layers(section, old, depth)
                section.update({name: kept for name, count in counts if count == old})
                _cap_in(section, r"\w*layer_(end_)?index(_end)?|moe_layer_end_index|max_window_layers", kept - 1)

    return rule


# From the boldest on. Each also gets `shallow`.
ATTEMPTS: list[list[Rule]] = [
    [lower_ceilings, narrow, narrow_stages, shorten, crop_images],
    [lower_ceilings, narrow, shorten, crop_images],
    [lower_ceilings, shorten, crop_images],
    [lower_ceilings, narrow, narrow_stages, shorten],
    [lower_ceilings, narrow],
    [lower_ceilings],
]


def _keep_layers(section: Settings, old: int, depth: int) -> int:
    by_layer = {name: value for name, value in section.items() if isinstance(value, list) and len(value) == old}
    by_layer = {
        name: value for name, value in by_layer.items() if not re.match("conv_|tdnn_|mrope|.*_(mean|std)", name)
    }
    numbered = {
        name: value
        for name, value in _fields(section, LAYER_NUMBERS)
        if isinstance(value, list) and name not in by_layer and max(value) <= old
    }
    sources = {name: by_layer.pop(name) for name in list(by_layer) if name.endswith("source_layers")}
    numbered = {name: value for name, value in numbered.items() if name not in sources}
    own_settings = {int(layer): value for layer, value in (section.get("per_layer_config") or {}).items()}
    named = [value for value in by_layer.values() if len(set(map(str, value))) <= 4]
    named += [[source == layer for layer, source in enumerate(value)] for value in sources.values()]
    kinds = [
        (*(str(each[layer]) for each in named), *(layer in each for each in numbered.values())) for layer in range(old)
    ]
    firsts = sorted(map(kinds.index, set(kinds)))
    kept = sorted([*firsts, *(layer for layer in range(old) if layer not in firsts)][: max(depth, len(firsts))])
    section.update({name: [value[layer] for layer in kept] for name, value in by_layer.items()})
    for name, value in sources.items():
        section[name] = [kept.index(value[layer] if value[layer] in kept else layer) for layer in kept]
    if own_settings:
        section["per_layer_config"] = {
            str(new): own_settings[old] for new, old in enumerate(kept) if old in own_settings
        }
    for name, value in numbered.items():
        section[name] = [new for new, layer in enumerate(kept) if layer in value] or [len(kept) - 1]
    if section.get("stage_names"):  # A backbone's stages are its layers.
        taps = len(section.get("out_features") or [0])
        section.update(out_features=None, out_indices=list(range(len(kept) + 1))[-taps:])
        section["stage_names"] = section["stage_names"][: len(kept) + 1]
    return len(kept)


def _heads_in(section: Settings) -> dict[str, int]:
    return {name: value for name, value in _fields(section, HEADS) if isinstance(value, int) and value > 0}


def _fewer_heads(section: Settings) -> dict[int, int]:
    """Gives the new size of each old width."""
    heads = _heads_in(section)
    shared = {name: count for name, count in heads.items() if re.fullmatch(SHARED_HEADS, name)}
    widths = [section[name] for name in MODEL_WIDTHS if type(section.get(name)) is int]
    if not heads.keys() - shared.keys():
        return {width: 64 for width in widths[:1] if width > 64 and not _fields(section, STAGE_DEPTHS)}
    old = heads.get("num_attention_heads") or next(count for name, count in heads.items() if name not in shared)
    new = min(old, 4 if any(1 < count < old for count in shared.values()) else 2)
    for name, count in heads.items():
        is_grouped = name in shared and count < old
        section[name] = min(count, 2) if is_grouped else max(round(count * new / old), min(count, 2))
    return {width: width * new // old if width % old == 0 else 32 * new for width in widths[:1]}


def _cap(settings: Settings, ceilings: dict[str, int]) -> None:
    for section in _sections(settings):
        for pattern, ceiling in ceilings.items():
            _cap_in(section, pattern, ceiling)


def _cap_in(section: Settings, pattern: str, ceiling: int) -> None:
    for name, value in _fields(section, pattern):
        section[name] = _each(value, lambda size: min(size, ceiling))


def _sections(settings: Settings) -> Iterator[Settings]:
    yield settings
    for name, value in settings.items():
        if isinstance(value, dict) and not re.search("rope|label", str(name)):
            yield from _sections(value)


def _fields(section: Settings, pattern: str) -> list[tuple[str, Any]]:
    """Those of this name that hold a whole number, or a list of them."""
    return [
        (name, value)
        for name, value in section.items()
        if re.fullmatch(pattern, str(name)) and value != [] and all(type(each) is int for each in _listed(value))
    ]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _each(value: Any, change: Callable[[int], int]) -> Any:
    return list(map(change, value)) if isinstance(value, list) else change(value)
