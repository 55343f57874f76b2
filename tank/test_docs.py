"""The manual's commands that download, install or race: tools/test tank/test_docs.py

They run in a copy of the clone, and download about 3 GB.
"""

import itertools
import re
import shutil
import subprocess
import sys
import venv

import pytest

from tests.manual import PAGES, QUICK_PAGES, RELEASED, ROOT, run_page, shell, steps_of, unwritten_fields
from tests.nights import build_folder
from tests.rows import write_csv
from tests.tiny import save, save_shrunk, save_tokenizer

SPEED_PAGE = "performance.md"
TINY_TABLES = """
[tables]
headline.against = ["ONNX Runtime", "stock IREE"]
headline.races = [{ name = "Tiny", model = "./bert", options = { processes = 2, iterations = 2 } }]
others.against = ["ONNX Runtime"]
others.races = [{ name = "Tiny", model = "./bert", options = { processes = 2, iterations = 2, threads = 1 } }]
training.against = ["PyTorch"]
training.races = [{ name = "Tiny", model = "./bert", options = { processes = 2, iterations = 2, mode = "train" } }]
exported.against = ["dynamo", "ONNX Runtime, dynamo", "torchscript", "ONNX Runtime, torchscript"]
exported.races_of = "headline"
downloaded.against = ["ONNX Runtime"]
downloaded.races = [{ name = "Tiny", model = "./bert", options = { processes = 2, iterations = 2 } }]
generation.against = ["no narrow weights", "ONNX Runtime"]
generation.peaks = true
generation.races = [{ name = "Tiny", model = "./chat", options = { processes = 2, iterations = 1, new_tokens = 8 } }]
int4.against = ["Q4_0", "Q4_K_M"]
int4.races = [{ name = "Tiny", model = "./chat", options = { precision = "int4", processes = 2, new_tokens = 8 } }]
llm.against = ["Q4_0", "Q4_K_M"]
llm.races_of = "int4"
large_llm.races_of = "int4"
precision.against = ["int8", "ONNX Runtime, int8"]
precision.races = [{ name = "Tiny", model = "./bert", options = { processes = 2, iterations = 2 }, sentences = "text" }]
dynamic.against = ["dynamic", "ONNX Runtime, dynamic"]
dynamic.races = [{ name = "Tiny", model = "./bert", options = { processes = 2, iterations = 2 } }]
costs.races = [{ name = "Tiny", model = "./bert", options = { processes = 1, iterations = 2 } }]
"""
COMMIT = "git add -A && git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m Copy"


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHARKBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("SHARKBENCH_TANK", raising=False)
        yield


@pytest.fixture
def clone(tmp_path):
    for name in subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines():
        (tmp_path / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "clone" / name)
    (tmp_path / "clone/.venv").symlink_to(sys.prefix)
    return tmp_path / "clone"


def reviews():
    praise, blame = ("Superb", "Witty", "Moving", "Charming"), ("Awful", "Dull", "Tedious", "Lifeless")
    parts = ("acting", "plot", "music", "ending", "dialogue", "direction", "pacing", "cast", "story", "script")
    endings = ("", " throughout", " as ever", " in every scene", " from the start", " this time", " again")
    for word, part, ending in itertools.product(praise + blame, parts, endings):
        yield f"{word} {part}{ending}.", "positive" if word in praise else "negative"


@pytest.mark.parametrize("page", sorted({page for page in PAGES if steps_of(page)} - {*QUICK_PAGES, SPEED_PAGE}))
def test_the_commands_run_and_print_what_is_shown(page, clone, tmp_path):
    venv.create(tmp_path / "venv")
    build_folder(clone / "home/iree-build", bindings=True)
    stand_ins = {
        "tools/run ": "sharkbench ",
        # The whole installation takes 7 GB, so it is only resolved. The small ones go to an environment of their own.
        "pip install '/path/to/clone[": "pip -q install --dry-run '/path/to/clone[",
        "pip install ": f"pip --python {tmp_path}/venv/bin/python install ",
        "/path/to/clone": str(clone),
    }
    if page == "README.md":  # It makes its own small environment.
        stand_ins = {"tools/run ": "sharkbench "}
    write_csv(clone / "reviews.csv", ["text", "label"], reviews())
    run_page(page, clone, stand_ins)


def test_one_command_writes_the_speed_tables_and_goes_on_from_what_it_kept(clone):
    save_tokenizer(save("BertForSequenceClassification", clone / "tank/bert"))
    save_shrunk("qwen3-0.6b", clone / "tank/chat")
    (clone / "tank/text").write_text("Good.\nBad.\n")
    plan = clone / "tank/speed.toml"
    plan.write_text(plan.read_text().partition("[tables.")[0] + TINY_TABLES)
    commit = shell(f"git init -q && {COMMIT} && git rev-parse --short=7 HEAD", clone).strip()

    run_page(SPEED_PAGE, clone)
    pages = {page: (clone / page).read_text() for page in ("README.md", f"docs/{SPEED_PAGE}")}
    tables = re.findall(r"<!-- \w+ -->\n(.*?)<!-- /", "".join(pages.values()), re.DOTALL)
    assert len(tables) == 14
    assert [table for table in tables if "| Tiny" not in table or f"at commit {commit}." not in table] == []

    shell("git checkout -q README.md docs", clone)
    run_page(SPEED_PAGE, clone)
    assert {page: (clone / page).read_text() for page in pages} == pages

    shell(COMMIT, clone)
    with pytest.raises(AssertionError, match="figures of another commit"):
        run_page(SPEED_PAGE, clone)


@pytest.mark.parametrize(
    "name", [name for name, document in RELEASED["json"].items() if "run" in document and "is_quick" not in document]
)
def test_released_json_fields_are_written(name, tmp_path):
    assert unwritten_fields(RELEASED["json"][name], tmp_path) == []
