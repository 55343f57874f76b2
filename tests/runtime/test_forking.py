"""A loaded module works on both sides of a fork. Each test has a process of its own, which must end cleanly."""

import shutil
import subprocess
import sys
import textwrap

import pytest
import torch

from tests.support import VULKAN, Function, build_artifact, workload

OPENING = '''
import gc, multiprocessing, os, shutil, signal, sys, threading, numpy as np, sharkbench
module = sharkbench.load(sys.argv[1], threads=2)

def forked(function):
    """The child ends as a program does, with all its finalizers."""
    if not (child := os.fork()):
        signal.alarm(100)
        function()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
'''


def run(artifact, code):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", OPENING + textwrap.dedent(code), artifact]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("artifact", ["text_artifact", "chat_artifact"])
@pytest.mark.slow
def test_a_fork_while_another_thread_predicts(request, artifact):
    code = """
    options = {"max_new_tokens": 3} if module.signature.generation else {}
    def answer(_=None):
        return list(module.predict(text="a cat", **options))
    answers, done = [], threading.Event()
    def busy():
        while not done.is_set():
            answers.append(answer())
    thread = threading.Thread(target=busy)
    thread.start()
    try:
        forked(answer)
        for _ in range(5):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                answers += pool.map_async(answer, range(2)).get(100)
    finally:
        done.set()
    thread.join()
    def twice_removed():
        assert answer() == answers[0]
        forked(lambda: sys.exit(answer() != answers[0]))
    forked(twice_removed)
    forked(lambda: None)
    assert all(each == answer() for each in answers)
    """
    run(request.getfixturevalue(artifact), code)


def test_a_fork_after_the_folder_is_gone(text_artifact, tmp_path):
    code = """
    expected = list(sharkbench.load(sys.argv[1]).predict(text="a cat"))
    shutil.rmtree(sys.argv[1])
    for _ in range(2):
        forked(lambda: sys.exit(list(module.predict(text="a cat")) != expected))
        assert list(module.predict(text="a cat")) == expected
    """
    run(shutil.copytree(text_artifact, tmp_path / "copy"), code)


@pytest.mark.slow
def test_zero_copy_outputs_survive_a_fork_and_weights_stay_shared(tmp_path):
    function = Function(lambda m, x: (m.layer(x), x[0, :1].expand(2_000_000) + 1), layer=torch.nn.Linear(2048, 6000))
    code = """
    def private_bytes():
        return 1024 * int(open("/proc/self/smaps_rollup").read().split("Private_Dirty:")[1].split()[0])
    x = np.ones((1, 2048), np.float32)
    kept, dropped = module(x_0=x), module(x_0=x)
    assert not kept["output_1"].flags.owndata
    def child():
        global module, dropped
        before = private_bytes()
        assert np.array_equal(module(x_0=x)["output_0"], kept["output_0"])
        assert private_bytes() - before < 2048 * 6000 * 4 * 0.75
        assert (module(x_0=x * 5)["output_1"] == 6).all() and (kept["output_1"] == 2).all()
        kept["output_1"][:] = 0
        del module, dropped
        gc.collect()
    with module._stream():
        forked(child)
    assert (kept["output_1"] == 2).all() and (module(x_0=x * 2)["output_1"] == 3).all()
    """
    run(build_artifact(workload(function, (torch.randn(1, 2048),)), tmp_path), code)


def test_a_gpu_is_refused_after_a_fork(tmp_path):
    code = """
    def child():
        for use in (lambda: module(x_0=[1, 2]), lambda: sharkbench.load(sys.argv[1])):
            try:
                use()
            except sharkbench.RequestError as error:
                assert "Load only after the fork" in str(error)
            else:
                sys.exit("It was not refused.")
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0 and module(x_0=[1, 2])["output"].tolist() == [2, 4]
    """
    run(build_artifact(workload(Function(lambda _, x: x * 2), (torch.randn(2),)), tmp_path, target=VULKAN), code)
