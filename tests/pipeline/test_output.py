import pytest

from sharkbench.core.manifest import Manifest
from sharkbench.errors import RequestError
from sharkbench.pipeline.output import require_writable, write_output


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    for place in (tmp_path, tmp_path / "README.md", tmp_path / "README.md" / "below"):
        with pytest.raises(RequestError, match="-o"):
            require_writable(place)
    require_writable(tmp_path / "new" / "deep")


def test_an_earlier_output_is_replaced_and_added_files_stay(tmp_path, bert_artifact):
    write_output(bert_artifact, tmp_path / "out")
    (tmp_path / "out" / "notes.txt").write_text("mine")
    (tmp_path / "out" / "weights.irpa").write_text("damaged")
    require_writable(tmp_path / "out")
    write_output(bert_artifact, tmp_path / "out")
    assert Manifest.open_intact(tmp_path / "out").recipe == "tuned"
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"
    assert not (tmp_path / "out" / "weights.irpa").samefile(bert_artifact / "weights.irpa")
