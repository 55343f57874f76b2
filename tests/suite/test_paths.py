"""A path in a catalog starts at its file, and one that leads nowhere is a bad request, not a regression."""

import pytest

from sharkbench.errors import RequestError
from sharkbench.suite.history.database import open_history
from sharkbench.suite.night import Request
from sharkbench.suite.plan import make_plan
from tests.nights import invoke

PATH_OPTIONS = ("inputs", "text_file", "image", "audio", "ip_adapter")


@pytest.fixture
def suite(tmp_path, monkeypatch):
    """Writes a suite's file. The working folder has files of the same names as its folder, and one more."""
    for folder in ("catalog", "working"):
        (tmp_path / folder / "nets/net").mkdir(parents=True)
        (tmp_path / folder / "data").touch()
    (tmp_path / "working/only-here").mkdir()
    monkeypatch.chdir(tmp_path / "working")

    def write(text):
        (tmp_path / "catalog/ours.toml").write_text(f"[suites.ours]\n{text}")
        return Request(suite="ours", options={"catalog": [str(tmp_path / "catalog")]})

    return write


@pytest.mark.parametrize("name", PATH_OPTIONS)
def test_a_suites_paths_start_at_its_file_and_the_command_lines_at_the_working_folder(suite, tmp_path, name):
    def paths(request):
        (planned,) = make_plan(request).chosen
        value = getattr(planned.case, name)
        return planned.case.model, value if isinstance(value, str) else value[0]

    request = suite(f'models = ["nets/net"]\noptions = {{ {name} = "data" }}')
    assert paths(request) == (str(tmp_path / "catalog/nets/net"), str(tmp_path / "catalog/data"))
    assert paths(request.updated(options=request.options | {name: "data"}))[1] == str(tmp_path / "working/data")


@pytest.mark.parametrize(
    ("text", "key"),
    [
        *((f'models = ["nets/net"]\noptions = {{ {name} = "only-here" }}', f"options.{name}") for name in PATH_OPTIONS),
        *(
            (f'models = ["nets/net", "{model}"]', f"models \\({model}")
            for model in ("./ent", "nets/ent", "a/b/c", "ent.onnx", "ent.py:make", "only-here")
        ),
        ('models = ["a"]\n[[models]]\nid = "nets/net"\nalias = "a"\ninputs = "dta"', "models.inputs"),
        ('models = ["a"]\n[[models]]\nid = "nets/ent"\nalias = "a"', "models.id"),
    ],
)
def test_a_mistyped_path_names_its_file_and_key(suite, text, key):
    with pytest.raises(RequestError, match=rf"ours\.toml: .*{key}.*starts at this file's folder"):
        make_plan(suite(text))


def test_names_are_not_taken_for_paths(suite):
    names = ["gpt2", "acme/net", "acme/net/onnx/model.onnx", "architecture:bert", "op:nn.functional.relu"]
    chosen = make_plan(suite(f'models = {names}\noptions = {{ ip_adapter = "image-embeds" }}')).chosen
    assert [(each.case.model, each.case.ip_adapter) for each in chosen] == [(name, "image-embeds") for name in names]


def test_a_mistyped_path_exits_2_and_leaves_no_run(suite, tmp_path):
    suite('models = ["nets/net", "acme/net"]\noptions = { inputs = "dta" }')
    ours = ("--suite", "ours", "--catalog", tmp_path / "catalog", "--offline")
    for command in (("nightly",), ("tank", "build")):
        assert "options.inputs: there is no file" in invoke(*command, *ours, status=2).stderr
    assert "--inputs" in invoke("nightly", *ours, "--inputs", "dtaa", status=2).stderr
    assert "./ent: there is no such" in invoke("nightly", "nets/net", "./ent", "--offline", status=2).stderr
    with open_history() as history:
        assert history.nights() == []
