"""What `compile` writes: none of the user's data, the check's verdict, and never over an edit."""

import json
import shutil
import warnings
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import sharkbench
from sharkbench.artifacts.readme import instructions
from sharkbench.artifacts.shipping import public_notes, write_public_golden
from sharkbench.builds.build import Model
from sharkbench.core.case import Case
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import Manifest
from sharkbench.core.recipe import Tuning
from sharkbench.core.result import Check, Result
from sharkbench.errors import RequestError
from sharkbench.files import describe_files, files_under
from sharkbench.pipeline import jobs
from sharkbench.pipeline.intake import _stored_tuning, tuning_file
from sharkbench.pipeline.output import require_writable, write_output
from sharkbench.reproducers.document import Reproducer
from sharkbench.request.commands import options_of
from sharkbench.request.settings import Settings, parse_one_shape, parse_options
from sharkbench.store.tunings import write_tuning
from tests.faults import faulty_compiler
from tests.nights import build_folder
from tests.support import write_model
from tests.tiny import save_tokenizer
from tests.triage.conftest import run_script

MARKER = "zebra-marker"
ROWS = np.random.default_rng(7).normal(size=(2, 5)).astype(np.float32)
TEXT = f"the {MARKER} is in the garden"


def leaks(folder, *secrets):
    return [name for name, path in files_under(folder).items() if any(each in path.read_bytes() for each in secrets)]


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A model and its inputs, in a folder with a telling name."""
    folder = tmp_path_factory.mktemp(MARKER)
    np.savez(folder / f"{MARKER}.npz", x=ROWS)
    return write_model(folder, "return self.layer(x).tanh()"), folder / f"{MARKER}.npz"


@pytest.fixture(scope="module")
def shipped(own, tmp_path_factory):
    return sharkbench.compile(own[0], tmp_path_factory.mktemp("shipped"), inputs=own[1], recipe="stock")


@pytest.fixture
def copy(shipped, tmp_path):
    return Path(shutil.copytree(shipped, tmp_path / "copy"))


def test_an_artifact_holds_no_array_and_no_path_of_the_users(shipped):
    assert not leaks(shipped, MARKER.encode(), ROWS[0].tobytes(), ROWS[1].tobytes(), str(shipped.parent).encode())
    manifest, golden = Manifest.open_intact(shipped), Golden.open(shipped / "golden")
    assert golden.sets and golden.withheld and manifest.case.inputs.startswith("sha256:")
    assert (manifest.checked, manifest.conclusive, manifest.case.model) == (True, True, "./model.py:make")


def test_texts_stay_out_and_notes_go_in(bert_folder, tmp_path):
    model = save_tokenizer(Path(shutil.copytree(bert_folder, tmp_path / MARKER / "model")))
    (lines := tmp_path / f"{MARKER}.txt").write_text(f"{TEXT} again\n")
    with pytest.warns(UserWarning, match="untrained"):
        out = sharkbench.compile(model, tmp_path / "out", text=TEXT, text_file=lines, num_labels=5, seq_len=40)
    ids = np.array(
        pytest.importorskip("tokenizers").Tokenizer.from_file(str(model / "tokenizer.json")).encode(TEXT).ids
    )
    assert not leaks(out, MARKER.encode(), ids[1:-1].tobytes())
    assert any("untrained" in note for note in Manifest.open(out).notes)


@pytest.mark.slow
def test_onnx_runtimes_files_hold_none_either_and_keep_their_edits(own, tmp_path):
    out = sharkbench.compile(own[0], tmp_path, engine="ort", inputs=own[1], processes=1)
    assert not leaks(out, MARKER.encode(), ROWS[0].tobytes())
    require_writable(out)
    with (out / "model.onnx").open("ab") as file:
        file.write(b"\0")
    with pytest.raises(RequestError, match=r"model\.onnx changed"):
        require_writable(out)


def test_building_again_drops_the_inputs_that_an_earlier_release_shipped(tmp_path):
    old = Path(shutil.copytree(Path(__file__).parents[1] / "data/artifact-format-1", tmp_path / "old"))
    manifest, golden = Manifest.open(old), Golden.open(old / "golden")
    replace(manifest, case=replace(manifest.case, inputs=f"/home/{MARKER}.npz")).save(old)
    (given,) = golden.inputs(golden.sets[0]).values()
    new = sharkbench.compile(old, tmp_path / "new")
    assert not leaks(new, MARKER.encode(), given.tobytes())
    assert len(Golden.open(new / "golden").sets) == 2

    nudged = golden.folder / next(iter(golden.sets[1].inputs.values()))
    np.save(nudged, given * 0.995)
    assert write_public_golden(golden, Case("m", inputs="x.npz"), tmp_path / "a").sets == golden.sets[2:]
    real = replace(golden, sets=[golden.sets[0], replace(golden.sets[0], inputs={}), *golden.sets[1:]])
    assert write_public_golden(real, Case("m", text=("x",)), tmp_path / "b").sets == golden.sets[1:]


@pytest.mark.slow
def test_a_reproducer_still_has_the_inputs_that_failed(own, shipped, tmp_path):
    bad = faulty_compiler(tmp_path / "bad", "layer", 0.01)
    case, settings = parse_one_shape("compile", own[0], {"inputs": own[1], "recipe": "stock", "iree": bad})
    result = jobs.compile_to(tmp_path / "out", case, replace(settings, engines=("iree",)))
    folder = Path(result.reproducer)
    assert result.status == "wrong" and not result.details["is_public"] and leaks(folder, ROWS.tobytes())
    assert Manifest.open_intact(folder).files.items() <= describe_files(folder).items()
    assert [run_script(folder / "run.sh", tools=tools).returncode for tools in (bad / "tools", None)] == [1, 0]
    assert MARKER not in (folder / "REPORT.md").read_text()


def test_a_compile_failures_reproducer_does_not_name_the_inputs(own, shipped, tmp_path):
    options = {"inputs": own[1], "recipe": "stock", "iree": build_folder(tmp_path / "bad", {"*func*": "exit 3"})}
    case, settings = parse_one_shape("compile", own[0], {**options, "engines": "iree"})
    result = jobs.compile_to(tmp_path / "out", case, settings)
    assert result.stage == "compile" and not leaks(Path(result.reproducer), own[1].name.encode(), ROWS.tobytes())
    assert Reproducer.open(Path(result.reproducer)).case.id == result.case.id


def test_a_cross_compiled_artifact_says_that_it_was_never_checked(shipped, tmp_path):
    with pytest.warns(UserWarning, match="never checked"):
        out = sharkbench.compile(shipped, tmp_path, target="metal")
    assert (Manifest.open(out).checked, Manifest.open(out).conclusive) == (False, None)


def test_the_manifest_tells_an_unproven_check_and_a_fallback(shipped, tmp_path):
    note = f'Uses stock, because tuned failed at lower: File "/home/my {MARKER}/net.py", in /opt/{MARKER}/a.py:3'
    result = Result(Case("m"), "iree", "ok", 1, "cpu", check=Check(0, 0, "", 3, False, conclusive=False), notes=[note])
    write_output(shipped, tmp_path, result)
    manifest = Manifest.open_intact(tmp_path)
    assert (manifest.checked, manifest.conclusive) == (True, False)
    assert manifest.notes[-1] == 'Uses stock, because tuned failed at lower: File "net.py", in a.py:3'
    assert public_notes(["1/2 of owner/name, see https://example.org/a/b"])[0].endswith("https://example.org/a/b")


@pytest.mark.slow
def test_a_build_with_nothing_to_say_warns_of_nothing(own, shipped, copy):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        sharkbench.compile(own[0], copy, inputs=own[1], recipe="stock", json=copy / "results.json")
    assert json.loads((copy / "results.json").read_text())["results"][0]["case_id"] == Manifest.open(copy).case.id


@pytest.mark.parametrize("name", ["processor/config.json", "README.md", "program.mlir", "weights.irpa"])
def test_an_edited_file_is_not_replaced(bert_artifact, tmp_path, name):
    write_output(bert_artifact, tmp_path)
    (tmp_path / name).write_bytes(edited := (tmp_path / name).read_bytes() + b" ")
    with pytest.raises(RequestError, match=f"{name} changed"):
        sharkbench.compile(tmp_path / "no such model", tmp_path)
    with pytest.raises(RequestError, match=f"{name} changed"):
        write_output(bert_artifact, tmp_path)
    assert (tmp_path / name).read_bytes() == edited
    (tmp_path / name).unlink()
    write_output(bert_artifact, tmp_path)
    Manifest.open_intact(tmp_path)


def test_an_edited_readme_is_known_without_its_hash(copy):
    replace(Manifest.open(copy), readme={}).save(copy)
    require_writable(copy)
    (copy / "README.md").write_text((copy / "README.md").read_text() + "Ours.\n")
    with pytest.raises(RequestError, match=r"README\.md changed"):
        require_writable(copy)


def test_only_compile_leaves_our_catalogs_lengths_open(tmp_path):
    (tmp_path / "own.toml").write_text('[[models]]\nid = "me/own"\nshapes = { seq_len = 64 }\n')
    name, catalog = "all-MiniLM-L6-v2", {"catalog": tmp_path}
    compiled, (timed,) = parse_one_shape("compile", name, {})[0], parse_options(name, {})[0]
    assert (compiled.full_size, compiled.seq_len, timed.full_size, timed.seq_len) == (True, None, False, 128)
    assert parse_one_shape("compile", "own", catalog)[0].seq_len == 64
    with pytest.raises(RequestError, match="no option full_size"):
        parse_options(name, {"full_size": True})


def test_a_printed_command_fixes_the_sizes_that_were_timed():
    case = Case("m", task="text-generation", batch_size=1, prompt_len=128, new_tokens=128)
    fixed, roomy = (options_of(Result(each, "iree", "ok", 1, "")) for each in (case, replace(case, max_cache_len=999)))
    assert (fixed["prompt_len"], fixed["new_tokens"], fixed["num_beams"]) == (128, 128, 1)
    assert not roomy.keys() & {"prompt_len", "new_tokens", "max_cache_len"}


@pytest.mark.slow
def test_a_model_that_cannot_be_dynamic_gets_its_timed_length(bert_folder, tmp_path):
    static_only = build_folder(tmp_path / "build", {"*'[1,?'*|*'[?,'*": "echo 'error: no dynamic sizes' >&2; exit 1"})
    with pytest.warns(UserWarning, match="cannot be built for all lengths"):
        out = sharkbench.compile(bert_folder, tmp_path / "out", recipe="stock", iree=static_only)
    assert (Manifest.open(out).checked, Manifest.open(out).case.dynamic) == (True, False)


def test_what_tune_stored_serves_a_wider_build(tmp_path):
    run = SimpleNamespace(cache=SimpleNamespace(root=tmp_path), toolchain=None)
    timed, wider, other = (
        Model(None, Case("m"), {"request": {"seq_len": 128, **more}}, ())
        for more in ({}, {"dynamic": True, "seq_range": (1, 512)}, {"seq_len": 64})
    )
    write_tuning(tuning_file(run, timed), tuning := Tuning(flags=("--a",)), {})
    assert (_stored_tuning(run, wider), _stored_tuning(run, other)) == (tuning, None)


def test_an_artifact_with_no_inputs_to_check_says_so(copy):
    golden, manifest = replace(Golden.open(copy / "golden"), sets=[]), Manifest.open(copy)
    golden.save()
    replace(manifest, files={name: describe_files(copy)[name] for name in manifest.files}, checked=False).save(copy)
    with pytest.warns(UserWarning, match="never checked"):
        sharkbench.load(copy)
    assert "nothing to check it on" in instructions(manifest, golden)
    with pytest.raises(RequestError, match="no inputs to be checked"):
        jobs.bench_artifact(copy, Settings())
