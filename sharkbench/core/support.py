"""What may be asked for. The command line, `doctor` and docs/support.md all read this table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sharkbench.core.precision import PRECISIONS

TARGETS = ("cpu", "vulkan", "cuda", "rocm", "metal")
GPUS = TARGETS[1:]
CAPTURES = ("fx", "torchscript", "onnx")
DEFAULT_ENGINES = ("iree", "torch", "ort")
PYTORCH_ENGINES = ("torch", "torch-compile", "torchscript", "tensorrt")
ENGINES = (*DEFAULT_ENGINES, *PYTORCH_ENGINES[1:], "openvino")
SWITCH = ("on", "off")


@dataclass(frozen=True)
class Limit:
    """Applies where each axis in `when` has one of its values."""

    when: dict[str, tuple[str, ...]]
    reason: str

    def applies(self, facts: Mapping[str, Collection[str]]) -> bool:
        return all(set(values) & set(facts.get(axis, ())) for axis, values in self.when.items())

    def __str__(self) -> str:
        return " and ".join(f"{axis} {'/'.join(values)}" for axis, values in self.when.items())


def _limit(reason: str, **when: str | tuple[str, ...]) -> Limit:
    return Limit(
        {axis.replace("_", " "): (each,) if isinstance(each, str) else each for axis, each in when.items()}, reason
    )


NOT_CUDA = tuple(name for name in TARGETS if name != "cuda")
# Whatever no row rules out is valid.
LIMITS = (
    _limit("TF32 is a mode of NVIDIA's GPUs. Use --target cuda, or drop --tf32.", option="--tf32", target=NOT_CUDA),
    _limit("TF32 only changes fp32 products. Drop --tf32.", option="--tf32", precision=tuple(PRECISIONS)[1:]),
    _limit(
        "An Artifact that generates already takes any prompts that fit its cache. Drop --dynamic.",
        task="generation",
        option="--dynamic",
    ),
    _limit(
        "A cache stays in the module only with --capture fx. Use that, or --task causal-lm for one forward pass.",
        task="generation",
        capture=("torchscript", "onnx"),
    ),
    _limit("An ONNX graph has one entry point. Use --capture fx.", task="two towers", capture="onnx"),
    _limit("It is built for one entry point. Use torch or ort.", task="two towers", engine="tensorrt"),
    _limit("An ONNX file cannot be traced. Drop --capture.", source="onnx", capture="torchscript"),
    _limit("It works on our CPU kernels. Drop --target.", command=("profile", "tune"), target=GPUS),
    _limit("An ONNX graph gets none of our kernels. Give the PyTorch model.", command="tune", capture="onnx"),
    _limit("PyTorch cannot run an ONNX file. Give the model that it came from.", engine=PYTORCH_ENGINES, source="onnx"),
    _limit(
        "It cannot hold a cache. Use torch or torch-compile.", engine=("torchscript", "tensorrt"), task="generation"
    ),
    _limit("TensorRT runs on NVIDIA's GPUs alone. Use --target cuda.", engine="tensorrt", target=NOT_CUDA),
    _limit("It is built in fp32 or fp16. Use one of those.", engine="tensorrt", precision=("bf16", "amp", "int8")),
    _limit("It is built for one shape. Drop --dynamic.", engine="tensorrt", option="--dynamic"),
    _limit("Inductor cannot compile PyTorch's int8 layers. Use torch.", engine="torch-compile", precision="int8"),
    _limit(
        "PyTorch quantises layers, and a saved graph has none. Give the model that it came from.",
        engine=("torch", "torchscript"),
        precision="int8",
        source=("pt2", "torchscript"),
    ),
    _limit(
        "A saved graph holds its own types. Use amp, or give the model that it came from.",
        engine=PYTORCH_ENGINES[:-1],
        precision=("fp16", "bf16"),
        source=("pt2", "torchscript"),
    ),
    _limit(
        "A saved graph holds its own types. Use fp32, or give the model that it came from.",
        engine="tensorrt",
        precision="fp16",
        source=("pt2", "torchscript"),
    ),
    _limit(
        "ONNX Runtime's int8 kernels are for the CPU. Drop ort.provider.", option="the cuda provider", precision="int8"
    ),
    _limit("Only fused attention has a mask format. Drop one of the two.", option="a mask format without attention"),
    _limit("ONNX Runtime lacks bf16 kernels for most ops. Use fp16.", engine="ort", precision="bf16"),
    _limit("OpenVINO has no autocast, and quantises with another tool.", engine="openvino", precision=("amp", "int8")),
    _limit(
        "OpenVINO would compute in fp32 on this CPU.", engine="openvino", precision="bf16", cpu_without="avx512bf16"
    ),
    _limit(
        "OpenVINO would compute in fp32 on this CPU.", engine="openvino", precision="fp16", cpu_without="avx512fp16"
    ),
    _limit(
        "A step's graph has fusions of its own, and always binds its cache. Drop that --engine-option.",
        task="generation",
        option=("a fusion of ort", "ort.io_binding"),
    ),
    _limit(
        "That needs a CUDA device. Use --target cuda.", option=("CUDA graphs", "the cuda provider"), target=NOT_CUDA
    ),
)


@dataclass(frozen=True)
class Option:
    """The first value is the default, unless `default` explains another."""

    values: tuple[str, ...]
    meaning: str
    default: str | None = None


FUSIONS = {
    "gelu": Option(SWITCH, "GELU as one op; off also ends its bias form"),
    "layer_norm": Option(SWITCH, "layer norm as one op; off also ends its skip and embedding forms"),
    "attention": Option(SWITCH, "attention as one op"),
    "skip_layer_norm": Option(SWITCH, "a residual joins the layer norm after it"),
    "embed_layer_norm": Option(SWITCH, "the embeddings' lookups and sum join the layer norm after them"),
    "bias_gelu": Option(SWITCH, "a bias joins the GELU after it"),
    "bias_skip_layer_norm": Option(SWITCH, "a bias joins the skip layer norm after it"),
    "gelu_approximation": Option(SWITCH[::-1], "GELU by tanh, which may miss fp32's bound"),
    "mask_format": Option(
        ("bias", "raw", "index", "none"),
        "fused attention gets the model's additive mask, attention_mask itself, each row's length, or no mask",
    ),
}
ENGINE_OPTIONS = {
    "ort": {
        "provider": Option(("cpu", "cuda"), "the execution provider", "the target's, if it works"),
        "optimization": Option(("all", "extended", "basic", "none"), "the level of its graph optimisations"),
        "io_binding": Option(SWITCH, "inputs and outputs are bound to the device", "on with cuda"),
        **FUSIONS,
    },
    "torch-compile": {
        "mode": Option(
            ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"), "the mode of torch.compile"
        ),
        "cuda_graphs": Option(SWITCH, "replays the kernels as a CUDA graph", "as the mode has it"),
        "dynamic": Option(SWITCH, "compiles for any shape", "on with --dynamic"),
    },
    "torchscript": {"fuser": Option(("nnc", "legacy", "none"), "what joins elementwise ops; it matters on CUDA")},
    "tensorrt": {"frontend": Option(("fx", "torchscript"), "Torch-TensorRT's front end; fx is its dynamo")},
}


def limit_on(facts: Mapping[str, Collection[str]]) -> Limit | None:
    return next((limit for limit in LIMITS if limit.applies(facts)), None)
