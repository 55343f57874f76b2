"""The cache deletes only what it wrote, and is of use on a disk that is full or read-only."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from sharkbench.errors import RequestError
from sharkbench.files import files_under
from sharkbench.store.cache import Cache
from sharkbench.store.local_records import LocalRecords
from sharkbench.store.maintenance import prune, verify_cache
from sharkbench.tank import transfers
from tests.records import noise, pull, push, shelve
from tests.support import QUICK, SHARKBENCH

# By 0.1.0: a build that was pushed, one that was pulled, a Program, half a download, and a killed run's scratch.
RELEASED = Path(__file__).parents[1] / "data/cache-format-1.tar.gz"
MINE = b"mine"
SHA, OTHER, MD5 = hashlib.sha256(MINE).hexdigest(), "a" * 64, "b" * 32
USERS = (
    "notes", "scratch/notes", "scratch/run/lock", "scratch/run/holds", f"scratch/{MD5}/notes", "partial/notes",
    f"partial/{SHA}", f"partial/{MD5}", "partial/run/notes", "entries/notes", "entries/2026/notes",
    "entries/2026/may/entry.json", f"entries/program/{SHA}/entry.json", f"entries/program/{SHA}/files/data",
    "blobs/notes", f"blobs/{SHA}", f"blobs/{OTHER}", f"blobs/ab/{SHA}", "records/notes.json", f"records/{OTHER}.json",
    "locks/notes", "tunings/notes.json", "inductor/notes", "inductor/fxgraph/notes", f"inductor/{SHA}/notes",
)  # fmt: skip


def plant(root, names=USERS):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(MINE)
        os.utime(root / name, (0, 0))
    return dict.fromkeys(names, MINE)


def contents(root):
    """Locks and marks are empty."""
    return {name: path.read_bytes() for name, path in files_under(root).items() if path.stat().st_size}


def build(root, content, **options):
    with Cache(root, **options) as cache:
        return cache.get("program", {"name": "new"}, lambda folder: (folder / "data").write_bytes(content) and None)


@pytest.fixture
def released(tmp_path):
    with tarfile.open(RELEASED) as archive:
        archive.extractall(tmp_path / "cache", filter="data")
    return tmp_path / "cache"


def test_no_command_touches_a_file_of_the_users(tmp_path):
    root, tank = tmp_path / "cache", tmp_path / "tank"
    users = plant(root, (*USERS, "locks/scratch"))
    in_tank = plant(tank, ("partial/notes", f"partial/{MD5}"))
    (root / "scratch/empty").mkdir()
    build(root, b"first")
    build(root, b"second", rebuild=True)
    shelve(root, "net", {"weights": noise(1), "the same as a file of the user's": MINE})
    shelve(tmp_path / "other", "pulled", {"weights": noise(2)})
    for sender in (root, tmp_path / "other"):
        push(sender, tank)
    pull(root, tank)
    plant(root, [f"inductor/{OTHER}/fxgraph/graph"])
    with Cache(root) as cache:
        assert verify_cache(cache).faults == []
    assert prune(Cache(root), 0).size == 0
    assert (contents(root), (root / "scratch/empty").is_dir()) == (users, True)
    assert contents(tank).items() >= in_tank.items()


def test_files_that_were_added_to_an_entry_stay(tmp_path):
    plant(build(tmp_path, b"first").folder, ["notes"])
    plant(build(tmp_path, b"second", rebuild=True).folder, ["more"])
    prune(Cache(tmp_path), 0)
    assert sorted(Path(name).name for name in contents(tmp_path)) == ["more", "notes"]
    assert build(tmp_path, b"third").hashes.keys() == {"data"}


def test_a_released_cache_among_the_users_files_opens_and_is_collected(tmp_path, released):
    users = plant(released)
    with Cache(released) as cache:
        assert cache.get("program", {"name": "old"}, None).cached
        assert sorted(each.record.names[0] for each in LocalRecords(cache).all()) == ["built", "pulled"]
        assert verify_cache(cache).faults == []
    push(released, tmp_path / "tank")
    build(released, b"program\n")  # Its blob outlives the released entry that showed it to be ours.
    while (size := prune(Cache(released), 1 << 30).size) > 0:
        assert prune(Cache(released), size - 1).removed
    assert contents(released) == users


def test_a_released_cache_still_tells_built_from_pulled(tmp_path, released, monkeypatch):
    monkeypatch.setenv("SHARKBENCH_CACHE", str(released))
    for tank in "ab":
        assert [row.names for row in transfers.push(str(tmp_path / tank), [], None, {}).rows] == [["built"]]


# Fails whatever needs a new inode or a longer folder, as a full disk may.
NO_ROOM = """
import errno, os, sys
def refuse(event, arguments):
    if event in ("os.mkdir", "os.rename", "os.link") or (event == "open" and arguments[2] & os.O_CREAT):
        target = str(arguments[event in ("os.rename", "os.link")])
        if target.startswith(os.environ["SHARKBENCH_CACHE"]) and not os.path.exists(target):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
sys.addaudithook(refuse)
from sharkbench.__main__ import main
main()
"""


def test_gc_makes_no_file_or_folder(released):
    shelve(released, "net", {"weights": noise(1)})
    command = [sys.executable, "-c", NO_ROOM, "tank", "gc", "--max-size", "0"]
    done = subprocess.run(command, env=os.environ | {"SHARKBENCH_CACHE": str(released)}, capture_output=True)
    assert (done.returncode, contents(released)) == (0, {}), done.stderr


def test_gc_on_an_ext4_disk_with_no_byte_free(tmp_path):
    shelve(tmp_path / "cache", "net", {"weights": noise(1, 1 << 20)})
    script = f"""
        {{ mkdir disk && mkfs.ext4 -q -m 0 -b 1024 image 8M && mount -o loop image disk; }} || exit 0
        echo mounted
        cp -a cache disk/
        cat /dev/zero > disk/filler
        sync -f disk
        n=0; while mkdir disk/$((n += 1)); do :; done
        SHARKBENCH_CACHE=disk/cache {SHARKBENCH} tank gc --max-size 0 && head -c 900000 /dev/zero > disk/new
    """
    done = subprocess.run(["unshare", "--mount", "bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    if "mounted" not in done.stdout:
        pytest.skip("mounting is not allowed here")
    assert (done.returncode, "That leaves 0 B" in done.stdout) == (0, True), done.stderr


@pytest.mark.slow
def test_a_read_only_cache_lists_and_benches_and_otherwise_names_the_cause(tmp_path):
    root = tmp_path / "cache"
    shelve(root, "net", {"weights": noise(1)})
    artifact = shutil.copytree(RELEASED.with_name("artifact-format-1"), tmp_path / "artifact")
    subprocess.run(["chmod", "-R", "a-w", root], check=True)
    before = sorted(root.rglob("*"))

    def run(*arguments):
        # Without this capability, root heeds permissions too.
        as_a_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)
        command = [*as_a_user, SHARKBENCH, *map(str, arguments)]
        return subprocess.run(command, env=os.environ | {"SHARKBENCH_CACHE": str(root)}, capture_output=True, text=True)

    assert "net" in run("tank", "list", "net").stdout
    done = run("bench", artifact, *QUICK, "--json", tmp_path / "out.json")
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "out.json").read_text())["results"][0]["status"] == "ok"
    for arguments in (("tank", "gc", "--max-size", "0"), ("compile", artifact, "-o", tmp_path / "out")):
        done = run(*arguments)
        assert (done.returncode, "Permission denied. Make it writable" in done.stderr) == (2, True), done.stderr
    assert sorted(root.rglob("*")) == before
    subprocess.run(["chmod", "-R", "u+w", root], check=True)


def test_a_file_in_the_place_of_the_cache_is_not_called_a_full_disk(tmp_path):
    plant(tmp_path, ["cache"])
    with pytest.raises(RequestError, match=r"Not a directory\. Make it writable"), Cache(tmp_path / "cache"):
        pass
