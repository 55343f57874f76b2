"""What is left of an error without its names and numbers. Failures with the same symptom count as one."""

import re

GAP, MAX_LENGTH = "…", 200
WRONG_NUMBERS = "The numbers are wrong."
# Places in source files, paths, types, SSA values, symbols, lists of sizes, hashes, and numbers that stand alone.
_PARTICULAR = re.compile(
    r"^(?:\S+:\d+:|line )\d+: |(?<![\w.])(?:\.?/[^\s:'\"]+)+|<[^<>]*\d[^<>]*>+|[%@][\w$.#]+|\[[\d, ?x-]+\]"
    r"|\b0x[0-9a-f]+\b|\b[0-9a-f]{12,}\b|\b\w*_dispatch_\w+|(?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?!\w)"
)
_PLACE = re.compile(r"^(\S+\.py:\d+):\d+: error: ", re.MULTILINE)
# In a stack trace of LLVM's, after the frames that print it.
_FRAME = re.compile(r"^ *#?\d+ +(?:\S+\.so\S* +)?0x[0-9a-f]+ +(mlir::[\w:]+)", re.MULTILINE)
_TRACE_LINE = re.compile(r" *#?\d+ +(?:\S+\.so\S* +)?0x[0-9a-f]+ *(.*)")
# These report the crash, and say nothing of its cause.
_HANDLER = re.compile(
    r"llvm::sys::|SignalHandler|llvm::(report_\w+_error|llvm_unreachable)|CrashRecovery|_*(restore_rt|pthread_kill|"
    r"g?raise|gsignal|abort|assert_fail|cxa_|gnu_cxx|cxxabi)|std::terminate|\(|\+|$"
)
# In the words of the system, IREE, numpy and PyTorch.
_FULL_DISK = re.compile(
    r"No space left on device|Disk quota exceeded|File too large|out of disk space|\d+ requested and \d+ written"
    r"|PytorchStreamWriter failed writing"
)


def headline(error: str) -> str:
    first, second, *_ = [*error.strip().splitlines(), "", ""]
    return f"{first} {second.strip()}" if first.endswith(":") else first


def symptom_of(error: str, log: str = "") -> str:
    """A crash of the compiler is also known by the frame that it printed in its log."""
    text = re.sub(f"^{GAP}(?=error)", "", _general(error)).replace(f"{GAP} of this model's ops:{GAP}", "")
    frame = _FRAME.search(log)
    return f"{text}, in {frame[1]}" if frame else text


def crash_summary(log: str) -> list[str]:
    """What a crash said, as an assertion does, and its first frame that is not the signal handler's."""
    lines = [line for line in log.splitlines() if line.strip()]
    frames = [match[1] for match in map(_TRACE_LINE.fullmatch, lines) if match]
    useful = [frame for frame in frames if not _HANDLER.match(frame)]
    boilerplate = re.compile(r"Please report issues|Stack dump|\d+\.\s")
    said = [line for line in lines if not (_TRACE_LINE.fullmatch(line) or boilerplate.match(line))]
    return [*[f"in {frame}" for frame in useful[:1]], *([line for line in said if "error:" in line] or said[::-1])]


def are_alike(first: str, second: str) -> bool:
    """Of two symptoms. A crash may be too bad to print where it was."""
    short, long = sorted((first, second), key=len)
    return short == long or long.startswith(f"{short}, in mlir::")


def telling_piece(error: str) -> str:
    """What all errors with this symptom hold. It is from the first sentence, since later ones give advice."""
    cause = re.split(r"(?<=\.) (?=[A-Z])", _general(error))[0]
    pieces = [piece.strip() for piece in cause.split(GAP) if piece.strip() in error]
    if not pieces:
        return ""
    return pieces[-1] if " ops:" in headline(error) else max(pieces, key=len)


def with_line(error: str, log: str) -> str:
    """Puts first the line of the compiler's input that its log gives for the error."""
    first = error.partition("\n")[0]
    found = re.search(rf"^<stdin>:(\d+):\d+: {re.escape(first)}", log, re.MULTILINE)
    return f"line {found[1]}: {error}" if found else error


def place_of(error: str) -> str | None:
    """The line of the model's source that the compiler names."""
    return match[1] if (match := _PLACE.match(error)) else None


def is_elsewhere(error: str, log: str) -> bool:
    """Whether a log's errors name lines of the model's source, and none is this error's."""
    own, places = place_of(error), _PLACE.findall(log)
    return bool(own and places and own not in places)


def is_full_disk(text: str) -> bool:
    return bool(_FULL_DISK.search(text))


def _general(error: str) -> str:
    # Of a list of unsupported ops, the first op counts, and not the layers that use it.
    line = re.sub(r"(?<= ops:) (\S+), in .*", rf"{GAP}\1", headline(error))
    return _PARTICULAR.sub(GAP, line)[:MAX_LENGTH]
