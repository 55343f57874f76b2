"""The formats of a table. Each reader gives the header, and then each record with where it stands."""

import codecs
import csv
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from sharkbench.data.columns import Wanted
from sharkbench.errors import RequestError, summarise
from sharkbench.processing.items import encoding_of, warn_of_guess

Record = tuple[str, dict[str, Any]]
Table = tuple[list[str], Iterator[Record]]
Cells = tuple[str, Sequence[Any]]
# A title or a note may stand above the header.
MAX_HEADER_ROW, SAMPLE_BYTES, MAX_LINE_CHARACTERS = 20, 1 << 20, 10_000_000
DELIMITERS, NO_DELIMITER = ",;\t|", "\0"
PARQUET_BATCH = 64
log = logging.getLogger(__name__)


def read_delimited(path: Path, wanted: Wanted) -> Table:
    _, width, delimiter = _best_header(path, wanted)
    # In a single column, a spreadsheet may leave commas unquoted.
    delimiter = delimiter if width > 1 else NO_DELIMITER
    dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": delimiter != "\t"}
    if delimiter == "\t" and not _is_quoted(path):
        dialect["quoting"] = csv.QUOTE_NONE
    return _under_header(_cells(path, **dialect), wanted, path)


def read_workbook(path: Path, wanted: Wanted) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
    except (CalamineError, OSError) as error:
        raise RequestError(f"{path} cannot be read as a workbook ({error}). Save it again as .xlsx or CSV.") from error
    heads = {name: sheet.to_python(nrows=MAX_HEADER_ROW) for name, sheet in sheets.items()}
    name = max(heads, key=lambda name: max(map(wanted.known_in, heads[name]), default=-1))
    if sum(map(bool, heads.values())) > 1:
        log.info("of the sheets of %s, %s is read", path, name)
    rows = enumerate(sheets[name].iter_rows() if heads[name] else (), 1)
    where = f" of sheet {name}" * (len(sheets) > 1)
    return _under_header(((f"row {number}{where}", row) for number, row in rows), wanted, path)


def read_json_lines(path: Path, wanted: Wanted) -> Table:
    def records() -> Iterator[Record]:
        with _text(path) as file:
            for number, line in enumerate(_lines(file, path), 1):
                try:
                    if line.strip() and not isinstance(record := json.loads(line.lstrip("\ufeff")), dict):
                        raise ValueError(f"it is a {type(record).__name__}")
                except (ValueError, RecursionError) as error:
                    raise RequestError(
                        f"{path}, line {number} is no JSON object ({getattr(error, 'msg', error)}). "
                        "JSON Lines has one whole object on each line."
                    ) from error
                if line.strip():
                    yield f"line {number}", record

    return list({name: None for _, record in islice(records(), MAX_HEADER_ROW) for name in record}), records()


def read_json(path: Path, wanted: Wanted) -> Table:
    """An array of objects, which is read whole, or else JSON Lines."""
    with _text(path) as file:
        if not file.read(SAMPLE_BYTES).lstrip().startswith("["):
            return read_json_lines(path, wanted)
        file.seek(0)
        try:
            records = json.load(file)
        except (ValueError, RecursionError) as error:
            raise RequestError(f"{path} is not JSON ({error}). Mend it there, or save it again.") from error
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise RequestError(f'{path}, item {number} is no object. Write each as {{"text": ..., "label": ...}}.')
    header = {name: None for record in records[:MAX_HEADER_ROW] for name in record}
    return list(header), ((f"item {number}", record) for number, record in enumerate(records, 1))


def read_parquet(path: Path, wanted: Wanted) -> Table:
    import pyarrow.parquet

    def broken(error: Exception) -> RequestError:
        return RequestError(f"{path} cannot be read as Parquet ({summarise(error, 1)}). Copy or save it again.")

    def records() -> Iterator[Record]:
        try:
            rows = (row for batch in file.iter_batches(PARQUET_BATCH, use_threads=False) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield f"row {number}", row | {name: _named(row.get(name), own) for name, own in classes.items()}
        except (pyarrow.ArrowException, OSError) as error:
            raise broken(error) from error

    try:
        file = pyarrow.parquet.ParquetFile(path, buffer_size=SAMPLE_BYTES, pre_buffer=False)
    except (pyarrow.ArrowException, OSError) as error:
        raise broken(error) from error
    classes = _class_names(file.schema_arrow.metadata or {})
    return file.schema_arrow.names, records()


class _Class(int):
    """A class's number in the data set, which need not be the model's, with its name there."""

    name: str


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """By column, as Hugging Face's data sets store them."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        inner = {name: own.get("feature", own) for name, own in features.items() if isinstance(own, dict)}
        return {name: list(own["names"]) for name, own in inner.items() if "names" in own}
    except (LookupError, ValueError, TypeError, AttributeError):
        return {}


def _named(cell: Any, names: list[str]) -> Any:
    if isinstance(cell, list):
        return [_named(each, names) for each in cell]
    if isinstance(cell, int) and 0 <= cell < len(names):
        cell = _Class(cell)
        cell.name = names[cell]
    return cell


def read_lines(path: Path, wanted: Wanted) -> Table:
    """One text a line, unless a header shows that it is a table."""
    if _best_header(path, wanted)[0] > 1:
        return read_delimited(path, wanted)

    def records() -> Iterator[Record]:
        with _text(path) as file:
            lines = enumerate(map(str.strip, _lines(file, path)), 1)
            yield from ((f"line {number}", {"text": line}) for number, line in lines if line)

    return ["text"], records()


READERS: dict[str, Callable[[Path, Wanted], Table]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson"), read_json_lines),
    ".json": read_json,
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_workbook),
    ".txt": read_lines,
}


def is_blank(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def read_table(path: Path, wanted: Wanted) -> Table:
    reader = READERS[path.suffix.lower()]
    table = reader(path, wanted)
    if reader not in (read_parquet, read_workbook):
        warn_of_guess(_encoding(path), path)
    return table


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        sample = file.read(SAMPLE_BYTES)
    if len(sample) == SAMPLE_BYTES and 0 not in sample:  # It may end inside a character.
        sample = sample.rstrip(bytes(range(128, 256)))
    return codecs.lookup(encoding_of(sample)).name


def _text(path: Path) -> IO[str]:
    encoding = _encoding(path)
    return path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding, errors="surrogateescape", newline="")


def _lines(file: IO[str], path: Path) -> Iterator[str]:
    number = 0
    try:
        while line := file.readline(MAX_LINE_CHARACTERS + 1):
            number += 1
            if len(line) > MAX_LINE_CHARACTERS:
                raise RequestError(f"{path}, line {number} has over {MAX_LINE_CHARACTERS:,} characters. Shorten it.")
            if "\0" in line:
                raise UnicodeError
            line.encode()
            yield line
    except UnicodeError as error:
        raise RequestError(f"{path}, line {max(number, 1)} is not text in UTF-8. Save the file as UTF-8.") from error


def _best_header(path: Path, wanted: Wanted) -> tuple[int, int, str]:
    """Of the first rows under any delimiter: how many of its cells are known names, its cells, and that delimiter."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    with _text(path) as file:
        lines = list(islice(filter(str.strip, _lines(file, path)), MAX_HEADER_ROW))

    def fit(delimiter: str) -> tuple[int, int, str]:
        rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines)
        header = max(rows, key=wanted.known_in, default=[])
        return wanted.known_in(header), len(header), delimiter

    return max(map(fit, DELIMITERS), key=lambda each: each[:2])


def _cells(path: Path, **dialect: Any) -> Iterator[Cells]:
    with _text(path) as file:
        reader, line = csv.reader(_lines(file, path), strict=True, **dialect), 1
        try:
            for row in reader:
                yield f"line {line}", row
                line = reader.line_num + 1
        except csv.Error as error:
            raise _BadQuotes(
                f"{path}, line {line} has a quote that does not close its cell ({error}). "
                'Put the whole cell in quotes, and write each quote inside it as "".'
            ) from error


class _BadQuotes(RequestError):
    pass


def _is_quoted(path: Path) -> bool:
    """Spreadsheets quote the cells of a TSV file, and in most others a quote is only a character."""
    try:
        return not any("\t" in cell for _, row in _cells(path, delimiter="\t") for cell in row)
    except _BadQuotes:
        return False


def _under_header(rows: Iterator[Cells], wanted: Wanted, path: Path) -> Table:
    filled = (row for row in rows if not all(map(is_blank, row[1])))
    head: list[Cells] = []
    for row in islice(filled, MAX_HEADER_ROW):
        head.append(row)
        if wanted.known_in(row[1]) > 1:
            break
    if not head:
        return [], iter(())
    at = max(range(len(head)), key=lambda at: wanted.known_in(head[at][1]))
    header = [str(cell).lstrip("\ufeff") for cell in head[at][1]]

    def records() -> Iterator[Record]:
        for place, cells in chain(head[at + 1 :], filled):
            if not all(map(is_blank, cells[len(header) :])):
                raise RequestError(
                    f"{path}, {place} has {len(cells)} cells, and the header has {len(header)}. "
                    "Put quotes around a text that holds the delimiter."
                )
            if list(cells) != list(head[at][1]):  # Files that were joined repeat it.
                yield place, dict(zip(header, cells, strict=False))

    return header, records()
