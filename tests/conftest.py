import gc
import os
import tempfile
import uuid
from unittest import mock

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Two test processes share the cores, and an OpenMP thread that spins as it waits would keep its partner from running.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
# Importing scikit-learn or torch._dynamo sets these, and a changed environment needs new fork servers.
os.environ |= {"KMP_DUPLICATE_LIB_OK": "True", "KMP_INIT_AT_FORK": "FALSE"}
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", f"{tempfile.gettempdir()}/torchinductor_{os.getuid()}")
for name in ("SHARKBENCH_TANK", "SHARKBENCH_TANK_TOKEN", "AWS_PROFILE"):
    os.environ.pop(name, None)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Files here take longest. They go first, so that both processes end together.
LONGEST = (
    "test_docs",
    "test_installation",
    "engines",
    "triage",
    "fuzzing",
    "suite",
    "pipeline",
    "cli",
    "compiler",
    "runtime",
    "evaluation",
    "test_deploying",
)


def pytest_collection_modifyitems(items):
    ranks = {name: rank for rank, name in enumerate(LONGEST)}
    items.sort(key=lambda item: ranks.get(item.path.parent.name, ranks.get(item.path.stem, len(ranks))))


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection walks all that the frameworks have imported.


def pytest_sessionfinish():
    gc.unfreeze()  # Or IREE's bindings would report their objects as leaked.


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """One cache for all tests, so that they share builds. None touches the user's."""
    folder = tmp_path_factory.mktemp("cache")
    os.environ["SHARKBENCH_CACHE"] = str(folder)
    return folder


@pytest.fixture(scope="session", autouse=True)
def short_choices():
    """No test depends on which of an engine's variants is faster. A command in its own process races them in full."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sharkbench.pipeline.qualify.CHOICE_SET_SECONDS", 0.02)
        yield


@pytest.fixture(autouse=True)
def same_environment():
    """What a library sets during one test would cost the next its fork servers."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def hub_online(monkeypatch):
    """Shrinking a model takes its whole process offline, which outside the tests is a worker."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)
    torch.set_flush_denormal(False)  # An engine that an earlier test loaded has switched it on.


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    from tests.servers import seaweedfs

    with seaweedfs(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def s3_url(s3_server, monkeypatch):
    """Of a tank that is not there yet."""
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    return f"s3://tanks/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def bert_folder(tmp_path_factory):
    from tests.tiny import save_bert

    return save_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def chat_folder(tmp_path_factory):
    from tests.tiny import save_shrunk, save_tokenizer

    return save_tokenizer(save_shrunk("mistral-7b-instruct-v0.3", tmp_path_factory.mktemp("chat")))


@pytest.fixture(scope="session")
def compiled_once(tmp_path_factory, worker_id):
    """Compiles a model for all test processes. Tests copy the Artifact before they change it."""
    import sharkbench

    shared = tmp_path_factory.getbasetemp() / ("." if worker_id == "master" else "..")

    def compiled(name, model, **options):
        with FileLock(shared / f"{name}.lock"):
            if not (folder := (shared / name).resolve()).exists():
                sharkbench.compile(model, output=folder, **options)
        return folder

    return compiled


@pytest.fixture(scope="session")
def bert_artifact(compiled_once, bert_folder):
    return compiled_once("bert-artifact", bert_folder, batch_size=2, seq_len=9)
