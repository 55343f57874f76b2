"""The optional packages that preprocess texts, images and sound, and how to install a set of them that works."""

from sharkbench.errors import Unavailable

# Left to itself, pip takes tokenizers 1.0, which has another interface, and which Transformers refuses.
TOKENIZERS, TRANSFORMERS = "'tokenizers>=0.21,<1'", "'transformers>=5.27,<6'"
INSTALLS = {
    **dict.fromkeys(("tokenizers", "jinja2"), f"{TOKENIZERS} jinja2"),
    **dict.fromkeys(("PIL", "transformers"), f"pillow {TRANSFORMERS}"),
    **dict.fromkeys(("av", "soxr"), "av soxr"),
}


def missing_packages(module: str, fault: str = "and it is not installed") -> Unavailable:
    return Unavailable(
        f"This input needs the package {module}, {fault}. Run: pip install {INSTALLS.get(module, module)}"
    )
