"""What is made of the files beside an MLIR file. Nothing here compiles."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

from sharkbench.core.case import Case
from sharkbench.core.golden import Golden
from sharkbench.errors import RequestError
from sharkbench.scenarios.forward.session import check
from sharkbench.sources.mlir.file import MlirFile
from sharkbench.sources.mlir.finding import members_of
from tests.triage.programs import BF16, INF, NAN, SQUARE, SQUARE_DATA, TYPES, X, call, write_mlir

Y = X * X


def golden_of(path, **options):
    folder = Path(tempfile.mkdtemp(dir=path.parent))
    MlirFile(Case(str(path), **options)).write_golden(folder)
    return Golden.open(folder)


def save(folder, files):
    for name, content in files.items():
        if isinstance(content, dict):
            np.savez(folder / name, **content)
        elif name.endswith(".bin"):
            content.tofile(folder / name)
        elif isinstance(content, bytes):
            (folder / name).write_bytes(content)
        else:
            np.save(folder / name, content)


@pytest.mark.parametrize(
    "files",
    [
        {"a.input0.npy": X, "a.output0.npy": Y},
        {"a.square.input_0.npy": X.astype(">f4"), "a.square.expected_output_0.npy": Y.astype("float64")},
        {"a_input0.npy": X, "a-output0.npy": Y, "a_other.npy": X, "b.mlir": b""},
        {"a.inputs.npz": {"x": X}, "a.outputs.npz": {"arr_0": Y}},
        {"input_0.npy": X, "output_0.bin": Y, "weights.bin": X},
        {"a.npz": SQUARE_DATA, "a.b.mlir": b"", "a.b.npz": {"another": X}},
    ],
)
def test_each_way_to_name_the_data(tmp_path, files):
    save(tmp_path, files)
    golden = golden_of(write_mlir(tmp_path / "a.mlir", arrays=None))
    (only,) = golden.sets
    assert golden.inputs(only)["input0"].tolist() == X.tolist() and not only.private
    assert (expected := golden.array(only.outputs["output0"].file)).tolist() == Y.tolist() and expected.dtype == X.dtype


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ({"a.output0.npy": Y}, "has 1 input, and input0 is missing"),
        ({"a.npz": SQUARE_DATA | {"output1": Y}}, "has 1 output, and output1 in a.npz is numbered past that"),
        ({"a.npz": call("sqare.", [X], [Y])}, "names none of the functions of a.mlir: square"),
        ({"a.npz": SQUARE_DATA | {"2.input0": X}}, "in the set 2, has 1 output, and output0 is missing"),
        ({"a.npz": SQUARE_DATA, "a.input0.npy": X}, "are both input0"),
        ({"a.input0.npy": X, "a.ouput0.npy": Y}, "a.ouput0.npy is named as no input and no output"),
        ({"a.npz": call("", [X[:3]], [Y])}, r"has shape \[3\], and input0 of @square of a.mlir is tensor<4xf32>"),
        ({"a.npz": call("", [X.astype(int)], [Y])}, r'holds int64.* \.astype\("float32"\)'),
        ({"a.npz": call("", [X.astype(float) / 3], [Y])}, "holds float64"),
        ({"a.npz": call("", [np.array(list("abcd"))], [Y])}, "Save numbers"),
        ({"a.input0.npy": np.array([print] * 4)}, "never unpickled"),
        ({"a.npz": {"input0": np.array([print] * 4)}}, "never unpickled"),
        ({"a.npz": b"PK"}, "cannot be read"),
        ({"a.input0.npy": b""}, "cannot be read"),
        ({"a.input0.bin": X[:3]}, "has 12 bytes"),
        ({"a.npz": SQUARE_DATA | {"tolerance": 1}}, "below 0.5"),
    ],
)
def test_data_that_does_not_fit_is_refused(tmp_path, files, advice):
    save(tmp_path, files)
    with pytest.raises(RequestError, match=advice):
        golden_of(write_mlir(tmp_path / "a.mlir", arrays=None))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (TYPES, "names none of the functions"),
        (SQUARE.replace("func @", "func private @"), "no public function"),
        (SQUARE.replace("f32", "f8E5M2"), "which no .npy file holds"),
        (f'util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<4xf32>\n{SQUARE}', "in .*a.irpa"),
    ],
)
def test_a_program_that_cannot_take_its_data_is_refused(tmp_path, text, advice):
    with pytest.raises(RequestError, match=advice):
        golden_of(write_mlir(tmp_path / "a.mlir", text))


def test_inputs_replace_the_data_beside_it_unless_that_is_only_outputs(tmp_path):
    save(tmp_path, {"mine.npz": {"input0": -X}, "a.output0.npy": Y})
    path, inputs = write_mlir(tmp_path / "a.mlir", arrays=None), str(tmp_path / "mine.npz")
    (only,) = (golden := golden_of(path, inputs=inputs)).sets
    assert only.private and golden.inputs(only)["input0"][0] == -1
    save(tmp_path, {"a.input0.npy": X})
    assert golden_of(path, inputs=inputs).is_empty


@pytest.mark.parametrize(
    ("element", "expected", "got", "more", "outcome"),
    [
        ("f32", np.float32([NAN, INF, -INF, 1]), [NAN, INF, -INF, 1], {}, "ok"),
        ("f32", np.float32([NAN, 1, 1, 1]), [0, 1, 1, 1], {}, "wrong"),
        ("f32", np.float32([INF, 1, 1, 1]), [-INF, 1, 1, 1], {}, "wrong"),
        ("f32", Y, Y * 1.001, {}, "wrong"),
        ("f32", Y, Y * 1.001, {"tolerance": 0.01}, "ok"),
        ("f32", 0 * Y, 0 * Y, {}, "unproven"),
        ("f32", NAN * Y, NAN * Y, {}, "unproven"),
        ("f64", np.float64(Y) / 3, np.float32(Y / 3), {}, "wrong"),
        ("f64", np.float32(Y / 3), np.float64(Y) / 3, {}, "ok"),
        ("bf16", Y.astype(BF16), Y * 1.005, {}, "ok"),
        ("bf16", Y.astype(BF16), Y * 1.05, {}, "wrong"),
        ("i64", np.array([2**60, 1, 1, 1]), [2**60 + 1, 1, 1, 1], {"tolerance": 0.4}, "wrong"),
        ("complex<f32>", np.complex64(Y + 1j), Y - 1j, {}, "wrong"),
    ],
)
def test_ok_means_that_the_check_could_have_failed(tmp_path, element, expected, got, more, outcome):
    text = "func.func @f(%x: T) -> T { return %x : T }".replace("T", f"tensor<4x{element}>")
    golden = golden_of(write_mlir(tmp_path / "a.mlir", text, call("", [expected], [expected]) | more))
    dtype = golden.signature.entry_points["f"].outputs[0].dtype
    verdict = check(lambda *_: {"output0": np.asarray(got).astype(dtype)}, golden)
    assert ("wrong" if verdict.fault else "ok" if verdict.check.conclusive else "unproven") == outcome


def test_a_folder_has_its_files_and_reproducers_and_no_artifacts(tmp_path):
    names = ["a.mlir", "deep/er/b.MLIRBC", "bug/reproducer.json", "bug/input.mlir", "built/manifest.json"]
    for name in (*names, "built/program.mlir", ".git/c.mlir", "._a.mlir"):
        write_mlir(tmp_path / name, arrays=None)
    assert members_of(str(tmp_path)) == [str(tmp_path / name) for name in ("a.mlir", "bug", "deep/er/b.MLIRBC")]
    (tmp_path / "config.json").touch()
    assert members_of(str(tmp_path)) == []
