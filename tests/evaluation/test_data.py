"""Data sets as people save them give the clean file's rows, or an error that names the cause and the line."""

import json
import os
import tracemalloc

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from sharkbench.core.case import Case
from sharkbench.errors import RequestError
from sharkbench.evaluation.dataset import read_dataset
from sharkbench.evaluation.labels import Classes
from sharkbench.evaluation.request import Request
from sharkbench.evaluation.scorers import scorers_for
from sharkbench.processing.context import Context
from tests.rows import ANIMALS, TAGS, sentences, write_csv

CLEAN = [("Déjà vu, again", 0), ('say "hi"; twice', 1), ("42", 2)]
CSV = 'text,label\n"Déjà vu, again",cat\n"say ""hi""; twice",Dog\n42,sea bird\n'
SEMICOLONS = 'Text;Label\r\nDéjà vu, again;CAT\r\n"say ""hi""; twice";dog\r\n42;Sea_Bird\r\n'
TSV = 'sentence\tlabel\nDéjà vu, again\t0\nsay "hi"; twice\t1.0\n42\t2\n'
FILES = {
    "clean.csv": CSV.encode(),
    "excel.csv": SEMICOLONS.encode("utf-8-sig"),
    "windows.CSV": SEMICOLONS.encode("cp1252"),
    "titled.csv": f"sep=;\r\nOur reviews, 2024;\r\n;\r\n{SEMICOLONS};\r\n\r\n".encode("utf-8-sig"),
    "padded.csv": CSV.replace("\n", ",,\n,,\n").replace("text,label", " text , label ").encode(),
    "mac.csv": CSV.replace("\n", "\r").encode(),
    "joined.csv": CSV.replace("42", "text,label\n42").encode(),
    "glue.tsv": TSV.encode(),
    "unicode.txt": TSV.replace('say "hi"; twice', '"say ""hi""; twice"').encode("utf-16"),
    "array.json": json.dumps([{"text": a, "label": b} for a, b in CLEAN], indent=1).encode("utf-8-sig"),
    "named.csv": f"Reviews\n{CSV.replace('text', 'Review Text')}".encode(),
    "lines.jsonl": "\n\n".join(json.dumps({"id": 1, "text": a, "label": b}) for a, b in CLEAN).encode("utf-8-sig"),
}


def read(path, task="text-classification", labels=ANIMALS, holds_out=False, **options):
    request, context = (
        Request(str(path), **options),
        Context(path.parent, task, {"labels": [*labels["id2label"].values()]}),
    )
    (scratch := path.parent / f"scratch-{os.urandom(4).hex()}").mkdir()
    return read_dataset(request, scorers_for(context, Case("m"), request.predict_options), scratch, holds_out)


def pairs_in(dataset):
    return [(row.item.value, row.label) for row in dataset.rows()]


def written(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


@pytest.mark.parametrize("name", FILES)
def test_a_file_as_it_was_saved_gives_the_clean_rows(tmp_path, name, caplog):
    assert pairs_in(read(written(tmp_path, name, FILES[name]))) == CLEAN
    assert ("read as Windows-1252" in caplog.text) == name.startswith("windows")


def test_a_workbook_with_notes_a_title_and_numbers(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Rows")
    for row in (
        [],
        [None, "Reviews"],
        [],
        [None, "Review", "Label"],
        *([None, *each] for each in CLEAN[:2]),
        [],
        [None, 42, 2],
    ):
        sheet.append(row)
    book.save(tmp_path / "rows.xlsx")
    dataset = read(tmp_path / "rows.xlsx")
    assert pairs_in(dataset) == CLEAN
    assert [row.item.place for row in dataset.rows()] == [f"row {number} of sheet Rows" for number in (5, 6, 8)]
    assert "0 is cat, 1 is Dog" in dataset.notes[0]


def test_parquet_names_its_classes_in_an_order_of_its_own(tmp_path):
    table = pyarrow.table({"text": [text for text, _ in CLEAN], "label": [2, 1, 0]})
    features = {"info": {"features": {"label": {"names": ["sea_bird", "dog", "cat"]}, "text": {"dtype": "string"}}}}
    pyarrow.parquet.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps(features)}), tmp_path / "a.parquet"
    )
    assert pairs_in(read(tmp_path / "a.parquet")) == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "words here,stars\nfine,1\n",
            "no column of texts. Its columns are: 'words here', 'stars'.*--input-column",
        ),
        ("a.csv", "a fine film,cat\nbad,dog\n", "no header row needs one"),
        ("a.csv", 'text,label\n"two\nlines",cat\nfine,cow\n', "line 4: The model has no label 'cow'. Use cat, Dog"),
        ("a.csv", "text,label\nfine,3\n", "line 2: .* no label '3'.* numbers from 0 to 2"),
        ("a.csv", "text,label\nfine,-1\n", "line 2: .* no label '-1'"),
        ("a.csv", "text,label\n\nfine, really,cat\n", "line 3 has 3 cells, and the header has 2"),
        ("a.csv", "text,label\nfine,cat\nbad\n", "line 3 has nothing under 'label'"),
        ("a.csv", "text,label\n ,cat\n", "line 2 has nothing under 'text'"),
        ("a.csv", 'text,label\nfine,cat\n"open,cat\nbad,dog\n', "line 3 has a quote that does not close"),
        ("a.csv", "text,text,label\na,b,cat\n", "two columns named 'text'"),
        ("a.csv", "text,label\n", "no rows under its header"),
        ("a.csv", "", "is empty"),
        ("a.csv", b"PK\3\4\0\0\xff\xfe\x81" * 9, "line 1 is not text in UTF-8"),
        ("a.jsonl", '{"text": "a", "label": 0}\n{"text": "b", \n', "line 2 is no JSON object"),
        ("a.jsonl", '{"text": "a", "label": 0}\n{"text": "b"}\n', "line 2 has nothing under 'label'"),
        ("a.jsonl", '[{"text": "a"}]', "line 1 is no JSON object .it is a list"),
        ("a.json", '[{"text": "a"}, "b"]', "item 2 is no object"),
        ("a.json", '[{"text": "a"},\n{"text"}]', "is not JSON .* line 2"),
        ("a.parquet", "text", "cannot be read as Parquet"),
        ("a.xlsx", "text", "cannot be read as a workbook"),
        ("a.doc", "text", "does not tell its format"),
    ],
)
def test_bad_data_is_named(tmp_path, name, content, message):
    with pytest.raises(RequestError, match=message):
        read(written(tmp_path, name, content))


def test_columns_that_are_named_or_not_known(tmp_path):
    path = written(tmp_path, "a.csv", "Export\nid;Q 1;Animal;text\n7;hello;dog;other\n")
    assert pairs_in(read(path, input_column="q_1", label_column="animal")) == [("hello", 1)]
    unlabelled = read(path)
    assert [each.name for each in unlabelled.metrics] == ["agreement"]
    assert "'Animal' does, give it as --label-column" in unlabelled.notes[0]
    with pytest.raises(RequestError, match="no column 'kind', which --label-column names"):
        read(path, label_column="kind")
    with pytest.raises(RequestError, match=r"--metric accuracy does not fit.* Use agreement"):
        read(path, metric="accuracy")
    hidden = written(tmp_path, "b.csv", "text,label\na,-1\n")
    assert pairs_in(read(hidden, metric="agreement")) == [("a", None)]


def test_half_of_each_pair_is_never_scored_in_silence(tmp_path):
    path, one = written(tmp_path, "a.csv", "id,question,answer,score\n1,Who?,Ada.,1\n"), {"id2label": {0: "score"}}
    with pytest.raises(RequestError, match=r"only 'question' is known.* --pair-column \(of 'answer'\)"):
        read(path, labels=one)
    paired = read(path, labels=one, pair_column="answer")
    assert ([row.item.pair for row in paired.rows()], paired.notes) == (["Ada."], [])
    for alone in (read(path, labels=one, input_column="question"), read(path, "sentence-similarity")):
        assert "is given 'question' alone" in alone.notes[0]
    assert read(written(tmp_path, "b.csv", CSV), "sentence-similarity").notes == []
    with pytest.raises(RequestError, match="--candidate-label"):
        read(written(tmp_path, "b.csv", CSV), labels={"id2label": {0: "contradiction", 1: "entailment"}})


def test_one_column_keeps_its_commas_and_a_text_file_its_first_line(tmp_path):
    assert pairs_in(read(written(tmp_path, "a.csv", "text\nwell, well\n"))) == [("well, well", None)]
    assert pairs_in(read(written(tmp_path, "a.txt", '"So" it goes\n\nand, on'))) == [
        ('"So" it goes', None),
        ("and, on", None),
    ]


def test_labels_that_are_numbers_themselves_are_never_places():
    stars = Classes(["1", "2", "3"])
    assert (stars.index(3), stars.index("1.0")) == (2, 0)
    with pytest.raises(RequestError, match="no label '0'"):
        stars.index(0)
    assert Classes(["tench", "tabby, tabby cat"]).index("Tabby_cat") == Classes(["no", "yes"]).index(True) == 1


@pytest.mark.parametrize(
    "row",
    [
        {"tokens": ["Ada", "Byron", "in", "Bath"], "ner_tags": [1, 2, 0, 3]},
        {"text": "Ada Byron in Bath", "tags": "b-per I-PER O B-LOC"},
        {"tokens": "['Ada', 'Byron', 'in', 'Bath']", "ner_tags": "[1 2 0 3]"},
        {
            "text": "Ada Byron in Bath",
            "entities": [{"start": 0, "end": 9, "label": "per"}, {"start": 13, "end": 17, "label": "LOC"}],
        },
    ],
)
def test_entities_as_tags_or_as_spans(tmp_path, row):
    ((text, truth),) = pairs_in(read(written(tmp_path, "a.jsonl", json.dumps(row)), "token-classification", TAGS))
    assert (text, truth.snapped([(0, 9, "PER"), (13, 17, "LOC")])) == ("Ada Byron in Bath", truth.entities)
    assert len(truth.entities) == 2


def test_a_folder_by_class_and_a_table_of_its_files(tmp_path):
    for name in ("cat/a.png", "cat/more/b.JPG", "DOG/c.png", ".cache/d.png"):
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), len(name)).save(tmp_path / "photos" / name)
    written(tmp_path, "photos/cat/Thumbs.db", "x")
    rows = read(tmp_path / "photos", "image-classification").rows()
    assert [(row.item.place, row.label) for row in rows] == [("DOG/c.png", 1), ("cat/a.png", 0), ("cat/more/b.JPG", 0)]
    table = written(tmp_path, "a.csv", "file_name,label\nphotos\\cat\\a.png,dog\n")
    assert pairs_in(read(table, "image-classification")) == [(str(tmp_path / "photos/cat/a.png"), 1)]
    written(tmp_path, "photos/cat/a.png", "torn")
    with pytest.raises(RequestError, match=r"cat/a.png: .* cannot be read as an image"):
        read(tmp_path / "photos", "image-classification")


def test_calibration_takes_no_row_that_is_scored_nor_its_copies(tmp_path):
    texts = sentences(400) * 2
    dataset = read(write_csv(tmp_path / "a.csv", ["text"], zip(texts)), holds_out=True)
    held, scored = {item.value for item in dataset.calibration}, [row.item.value for row in dataset.rows()]
    assert (len(dataset.calibration), dataset.count) == (64, 736)
    assert scored == [text for text in texts if text not in held]


def test_a_query_is_held_out_whole_and_makes_it_a_ranking(tmp_path):
    rows = [(query, text, len(text) % 2) for query in sentences(30) for text in sentences(5, 1)]
    path, one = write_csv(tmp_path / "a.csv", ["query", "passage", "relevance"], rows), {"id2label": {0: "score"}}
    dataset = read(path, labels=one, holds_out=True)
    assert (dataset.metrics[0].name, dataset.count) == ("ndcg@10", 135)
    assert (
        read(write_csv(path, ["sentence1", "sentence2", "score"], rows[::5]), labels=one).metrics[0].name == "spearman"
    )


def test_reading_takes_no_more_memory_for_a_longer_file(tmp_path):
    def peak(count):
        path = write_csv(tmp_path / "a.csv", ["text", "label"], ((f"{n} {'word ' * 200}", 0) for n in range(count)))
        tracemalloc.start()
        try:
            assert read(path, holds_out=True).count == count - 64
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(5000) < peak(1100) + 500_000
