"""A reproducer's report, ready to paste into an issue."""

import re
import shlex
import textwrap
from pathlib import Path

from sharkbench.core.golden import Golden, Miss
from sharkbench.core.manifest import GOLDEN_FOLDER, Manifest
from sharkbench.errors import is_crash
from sharkbench.errors.symptom import GAP, headline
from sharkbench.reproducers.calling import ToolCall
from sharkbench.reproducers.document import BISECT_SCRIPT, RUN_SCRIPT, Reproducer
from sharkbench.runtime.compatibility import BUILD_MARK
from sharkbench.text import markdown_block, markdown_text
from sharkbench.toolchains.runtime import BENCHMARK_TOOL, RUN_TOOL

# An issue on GitHub takes 65,536 characters.
MAX_INLINE_MLIR, MAX_UNFOLDED_MLIR, MAX_LOG, MAX_TITLE, MAX_CALLS = 30_000, 5000, 6000, 120, 4
MODULE, VERSION_FACT, BISECTED_FACT = "out.vmfb", "- **IREE:** ", "- **bisected:** "
_LOCATION = re.compile(r'^#loc\d* = .*\n| loc\((?:"[^"\n]*"|[^()"\n]|\(#loc\d*\))*\)', re.MULTILINE)


def report_of(folder: Path, reproducer: Reproducer, log: str, remarks: str) -> str:
    blocks = [f"# {markdown_text(_title(reproducer))}", markdown_block(reproducer.error)]
    blocks += [with_bisected(_facts(folder, reproducer), reproducer), remarks]
    if reproducer.mlir:
        blocks += ["## The program", *_program(folder, reproducer)]
    blocks += ["## To see it", *_steps(folder, reproducer)]
    if reproducer.miss:
        blocks += _values(reproducer.miss)
    if log.strip():
        blocks.append(_folded("The log", log[:MAX_LOG] + "\n[...]" * (len(log) > MAX_LOG)))
    return "\n\n".join(filter(None, blocks)) + "\n"


def with_bisected(report: str, reproducer: Reproducer) -> str:
    """Puts what `bisect` found after the version, in place of what it found before."""
    if not reproducer.bisected:
        return report
    lines = [line for line in report.split("\n") if not line.startswith(BISECTED_FACT)]
    place = next((number + 1 for number, line in enumerate(lines) if line.startswith(VERSION_FACT)), len(lines))
    return "\n".join([*lines[:place], BISECTED_FACT + markdown_text(reproducer.bisected), *lines[place:]])


def _title(reproducer: Reproducer) -> str:
    case, said = reproducer.case, headline(reproducer.error).rpartition("error: ")[2]
    if is_crash(reproducer.ending):
        said += "".join(reproducer.symptom.partition(", in mlir::")[1:])
    said = textwrap.shorten(said, MAX_TITLE, placeholder=f" {GAP}")
    model = Path(case.model).name if Path(case.model).is_absolute() else case.model.removeprefix("./")
    return {
        "frontend": f"{model} fails at {reproducer.stage}: {said}",
        "compile": f"{model} fails to compile for {case.target}: {said}",
        "run": f"{model} fails when it runs on {case.target}: {said}",
        "wrong": f"{model} gives wrong numbers on {case.target}",
        "slowdown": f"{model} has become slower on {case.target}",
    }[reproducer.kind]


def _facts(folder: Path, reproducer: Reproducer) -> str:
    case, environment = reproducer.case, reproducer.environment
    is_ours = not (reproducer.has_artifact and Manifest.open(folder).is_verbatim)
    packages = ("sharkbench", *("torch", "transformers") * is_ours)
    versions = {name: environment.get("versions", {}).get(name) for name in packages}
    facts = {
        "IREE": _release(reproducer.toolchain),
        "baseline": reproducer.baseline and _release(reproducer.baseline),
        "failing pass": reproducer.failing_pass,
        "reference": reproducer.kind == "wrong" and Golden.open(folder / GOLDEN_FOLDER).reference,
        "Case": ", ".join(filter(None, (case.id, case.task, case.shape_label, case.recipe, case.precision))),
        "target": case.target + f", which is {reproducer.cpu}" * (bool(reproducer.cpu) and ":" not in case.target),
        "device": reproducer.device,
        "machine": ", ".join(filter(None, (environment.get("cpu"), environment.get("system")))),
        "made with": ", ".join(f"{name} {version}" for name, version in versions.items() if version),
    }
    return "\n".join(f"- **{name}:** {markdown_text(str(value))}" for name, value in facts.items() if value)


def _release(toolchain: dict[str, str]) -> str:
    digest = toolchain.get("sha256", "")
    return toolchain.get("version", "") + f" (compiler's SHA-256 {digest[:16]})" * bool(digest)


def _program(folder: Path, reproducer: Reproducer) -> list[str]:
    whole = reproducer.text_in(folder)
    text = whole if "#loc" in (bare := _LOCATION.sub("", whole)) else bare
    if len(text) > MAX_INLINE_MLIR:
        return [f"It is `{reproducer.mlir}` in the attached folder, and too long to quote."]
    if len(text) > MAX_UNFOLDED_MLIR:
        return [_folded(str(reproducer.mlir), text, "mlir")]
    return [f"Save it as `{reproducer.mlir}`:", markdown_block(text.strip(), "mlir")]


def _steps(folder: Path, reproducer: Reproducer) -> list[str]:
    if reproducer.kind == "frontend":
        # The report is for pasting, and the command would quote the user's own inputs.
        command = f"sh {RUN_SCRIPT}" if reproducer.case.private_values else f"{reproducer.command} -o artifact"
        again = [markdown_block(command)] if reproducer.command else []
        named = ["The folder names the inputs that it was given."] * bool(reproducer.case.private_values)
        return ["It fails before `iree-compile` sees it, so there is no MLIR to file.", *again, *named]
    version = reproducer.toolchain.get("version", "")
    wheels = [f"iree-base-compiler=={version}", *[f"iree-base-runtime=={version}"] * reproducer.has_artifact]
    commands = [] if BUILD_MARK in version else [shlex.join(["pip", "install", *wheels])]
    if reproducer.mlir:
        commands.append(_command("iree-compile", reproducer.mlir, *reproducer.flags, f"-o={MODULE}"))
    calls, remarks = _calls(folder, reproducer) if reproducer.has_artifact else ([], [])
    script = f"IREE_TOOLS=BUILD/tools sh {RUN_SCRIPT}" if BUILD_MARK in version else f"sh {RUN_SCRIPT}"
    closing = f"In the attached folder, `{script}` exits 1 while this shows. `{BISECT_SCRIPT}` serves `git bisect run`."
    return [markdown_block("\n".join([*commands, *calls]), "sh"), *remarks, closing]


def _calls(folder: Path, reproducer: Reproducer) -> tuple[list[str], list[str]]:
    """The commands that run the module, and what else a reader must know."""
    calls = ToolCall.all_in(folder, reproducer.miss)[:MAX_CALLS]
    is_private = bool(reproducer.case.private_values) or any(each.golden_set.private for each in calls)
    remarks = ["The attached folder holds the inputs that it was given, beside the weights."] * is_private
    if Manifest.open(folder).signature.state:
        return [], [f"It takes several calls, and `{RUN_TOOL}` keeps no state between them.", *remarks]
    tool = BENCHMARK_TOOL if reproducer.kind == "slowdown" else RUN_TOOL
    module = MODULE if reproducer.mlir else "module.vmfb"
    commands = [
        _command(tool, f"--module={module}", *each.arguments(inline=each.is_small and not is_private))
        for each in calls[: 1 if reproducer.kind == "slowdown" else None]
    ]
    if any(each.has_weights or not each.is_small for each in calls) and not is_private:
        remarks.append("The files that it reads are in the attached folder.")
    if (miss := reproducer.miss) and not calls[0].can_compare and miss.output in calls[0].outputs:
        remarks.append(f"The wrong one is `result[{calls[0].outputs.index(miss.output)}]`.")
    return commands, remarks


def _values(miss: Miss) -> list[str]:
    if not (excerpt := miss.excerpt):
        return []
    widths = [max(map(len, pair)) for pair in zip(excerpt.expected, excerpt.got, strict=True)]
    rows = [
        f"{title:9} {' '.join(each.rjust(width) for each, width in zip(values, widths, strict=True))}"
        for title, values in (("expected:", excerpt.expected), ("got:", excerpt.got))
    ]
    which = f", the {len(widths)} checked elements around {excerpt.around}" * bool(excerpt.around)
    return [
        "## Expected and got",
        f"{markdown_text(miss.output)}{markdown_text(which)}:",
        markdown_block("\n".join(rows)),
    ]


def _command(*words: str) -> str:
    return " \\\n  ".join(map(shlex.quote, words))


def _folded(title: str, text: str, language: str = "") -> str:
    block = markdown_block(text.strip(), language)
    return f"<details><summary>{markdown_text(title)}</summary>\n\n{block}\n\n</details>"
