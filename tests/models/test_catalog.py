import json

import pytest

from sharkbench.catalog import open_catalog
from sharkbench.core.case import Case
from sharkbench.core.tasks import DIFFUSION_PARTS
from sharkbench.errors import RequestError
from sharkbench.tasks import TASKS
from tests.support import run_cli, write_model

ENTRY = '[[models]]\nid = "acme/Net"\n'
OWN = ENTRY + 'task = "fill-mask"\nshapes = { batch_size = 4, seq_len = 32 }\ntags = ["ours"]\nlicense = "mit"\n'


def catalog_of(folder, text, encoding="utf-8"):
    (folder / "mine.toml").write_text(text, encoding)
    return open_catalog([str(folder)])


def test_our_catalog_is_complete():
    catalog = open_catalog()
    entries = catalog.entries.values()
    assert len({entry.id for entry in entries}) >= 50
    assert [each.name for each in entries if not (each.task and each.sizes and each.tags and each.licence)] == []
    unlisted = {*(task.name for task in TASKS), *DIFFUSION_PARTS} - {entry.task for entry in entries}
    assert unlisted == {"unet-ip-adapter"}  # It takes a second checkpoint.
    suites = "smoke", "models", "llm", "architectures", "torchvision", "torch-ops", "onnx-ops", "iree-bugs"
    assert all(catalog.members(name, lambda _: ["any"]) for name in suites)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_entry_fills_in_what_the_request_leaves_open(tmp_path, encoding):
    catalog = catalog_of(tmp_path, OWN.replace("\n", "\r\n"), encoding)
    assert catalog.applied(Case("net")) == Case("net", task="fill-mask", batch_size=4, seq_len=32)
    assert catalog.applied(Case("acme/net", seq_len=8)) == Case("acme/net", task="fill-mask", batch_size=4, seq_len=8)
    assert catalog.applied(Case("net", task="causal-lm")) == Case("net", task="causal-lm")


def test_an_entrys_inputs_lie_beside_its_file_and_yield_to_the_requests(tmp_path):
    catalog = catalog_of(tmp_path, ENTRY + 'inputs = "x.npz"\nshapes = { batch_size = 4 }')
    assert catalog.applied(Case("net")) == Case("net", inputs=str(tmp_path / "x.npz"))
    for own in (Case("net", inputs="y.npz"), Case("net", text=("a",))):
        assert catalog.applied(own) == own


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ENTRY + 'tsak = "fill-mask"', r"models\[1\].tsak \(acme/Net\): there is no such key. Use task"),
        (ENTRY + 'task = "filling"', r"models\[1\].task .*Use one of: .*fill-mask"),
        (ENTRY + "seq_len = 8", r"models\[1\].seq_len .*Write shapes = \{ seq_len"),
        (ENTRY + 'shapes = { seq_len = "8" }', r"models\[1\].shapes.seq_len .*without quotes"),
        (ENTRY + "shapes = { batch_size = 0 }", r"shapes.batch_size .*Make it greater than or equal to 1"),
        (ENTRY + 'tags = "text"', r"models\[1\].tags .*square brackets"),
        (ENTRY + 'files = { "../x.json" = {} }', r"files.*Write a path such as"),
        (ENTRY + '[[models]]\nalias = "x"', r"models\[2\].id: it is missing. Add it"),
        (ENTRY + ENTRY.replace("acme", "other"), r"models.id \(other/Net\): .*Give one of them an alias"),
        ('[models]\nid = "a/b"', r"models: .*double brackets"),
        ("[[models]]\nid = \u201ca/b\u201d", r"is not TOML: .*line 2.*straight quotes"),
        ("[suites.mine]\nmodel = []", r"suites.mine.model: .*Use models"),
        ("format_version = 2", r"format_version: .*Upgrade"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(tmp_path, text, message):
    with pytest.raises(RequestError, match=rf"mine\.toml.*{message}"):
        catalog_of(tmp_path, text)


@pytest.mark.slow
def test_a_suite_of_ones_own_is_listed_and_built(tmp_path):
    write_model(tmp_path, "return self.layer(x)")
    suite = '[suites.mine]\ntags = ["ours"]\nmodels = ["acme/absent"]\noptions = { recipe = "stock" }\n'
    catalog_of(tmp_path, f'[[models]]\nid = "model.py:make"\nalias = "own-net"\ntags = ["ours"]\n{suite}')
    common = ("--suite", "mine", "--catalog", tmp_path, "--offline", "--json", tmp_path / "out.json")
    assert (done := run_cli("tank", "build", *common)).returncode == 0, done.stderr
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [(each["status"], each["recipe"]) for each in results] == [("skipped", None), ("ok", "stock")]
    assert run_cli("tank", "list", *common).returncode == 0
    (record,) = json.loads((tmp_path / "out.json").read_text())["records"]
    assert (record["names"], record["digest"]) == (["own-net"], results[1]["details"]["record"])
