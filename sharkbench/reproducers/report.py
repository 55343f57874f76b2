"""A reproducer's report, ready to paste into an issue."""

import shlex
from pathlib import Path

from sharkbench.errors.symptom import headline
from sharkbench.reproducers.document import BISECT_SCRIPT, RUN_SCRIPT, Reproducer
from sharkbench.runtime.compatibility import BUILD_MARK
from sharkbench.text import markdown_block, markdown_text

# An issue on GitHub takes 65,536 characters.
MAX_INLINE_MLIR, MAX_LOG, MAX_TITLE = 20_000, 6000, 120


def report_of(folder: Path, reproducer: Reproducer, log: str, remarks: str) -> str:
    blocks = [f"# {markdown_text(_title(reproducer))}", markdown_block(reproducer.error), _facts(reproducer), remarks]
    blocks += ["## To see it", *_steps(reproducer)]
    if reproducer.mlir and (folder / reproducer.mlir).stat().st_size <= MAX_INLINE_MLIR:
        blocks.append(_folded(reproducer.mlir, reproducer.text_in(folder)))
    if log.strip():
        blocks.append(_folded("The log", log[:MAX_LOG] + "\n[...]" * (len(log) > MAX_LOG)))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _title(reproducer: Reproducer) -> str:
    case, said = reproducer.case, headline(reproducer.error).rpartition("error: ")[2][:MAX_TITLE]
    model = Path(case.model).name if Path(case.model).is_absolute() else case.model
    return {
        "frontend": f"{model} fails at {reproducer.stage}: {said}",
        "compile": f"{model} fails to compile for {case.target}: {said}",
        "run": f"{model} fails when it runs on {case.target}: {said}",
        "wrong": f"{model} gives wrong numbers on {case.target}",
        "slowdown": f"{model} has become slower on {case.target}",
    }[reproducer.kind]


def _facts(reproducer: Reproducer) -> str:
    case, environment = reproducer.case, reproducer.environment
    versions = {name: environment.get("versions", {}).get(name) for name in ("sharkbench", "torch", "transformers")}
    facts = {
        "IREE": _release(reproducer.toolchain),
        "baseline": reproducer.baseline and _release(reproducer.baseline),
        "failing pass": reproducer.failing_pass,
        "Case": ", ".join(filter(None, (case.id, case.task, case.shape_label, case.recipe, case.precision))),
        "target": case.target + f", where host is {reproducer.cpu}" * any("=host" in flag for flag in reproducer.flags),
        "machine": ", ".join(filter(None, (environment.get("cpu"), environment.get("system")))),
        "made with": ", ".join(f"{name} {version}" for name, version in versions.items() if version),
    }
    return "\n".join(f"- **{name}:** {markdown_text(value)}" for name, value in facts.items() if value)


def _release(toolchain: dict[str, str]) -> str:
    digest = toolchain.get("sha256", "")
    return toolchain.get("version", "") + f" (compiler's SHA-256 {digest[:16]})" * bool(digest)


def _steps(reproducer: Reproducer) -> list[str]:
    if reproducer.kind == "frontend":
        # The report is for pasting, and the command would quote the user's own inputs.
        command = f"sh {RUN_SCRIPT}" if reproducer.case.private_values else f"{reproducer.command} -o artifact"
        again = [markdown_block(command)] if reproducer.command else []
        named = ["The folder names the inputs that it was given."] * bool(reproducer.case.private_values)
        return ["It fails before IREE sees it, so there is no MLIR.", *again, *named]
    version = reproducer.toolchain.get("version", "")
    lines = [shlex.join(["pip", "install", f"iree-base-compiler=={version}", f"iree-base-runtime=={version}"])]
    lines = [f"IREE_TOOLS=BUILD/tools sh {RUN_SCRIPT}"] if BUILD_MARK in version else [*lines, f"sh {RUN_SCRIPT}"]
    steps = ["In the attached folder:", markdown_block("\n".join(lines))]
    if reproducer.mlir:
        command = shlex.join(["iree-compile", reproducer.mlir, *reproducer.flags, "-o", "out.vmfb"])
        steps += ["That compiles with:", markdown_block(command)]
    if reproducer.has_artifact and reproducer.case.private_values:
        steps.append("The folder holds the inputs that it was given, beside the weights.")
    return [*steps, f"`{BISECT_SCRIPT}` serves `git bisect run`."]


def _folded(title: str, text: str) -> str:
    return f"<details><summary>{markdown_text(title)}</summary>\n\n{markdown_block(text.strip())}\n\n</details>"
