"""Modules that Python code builds: FILE.py:FUNCTION, and one that the caller passes."""

import ast
import importlib.util
import pickle
import sys
import traceback
from abc import abstractmethod
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from sharkbench.core.case import Case
from sharkbench.errors import RequestError, Unavailable, summarise
from sharkbench.machine.packages import require
from sharkbench.sources.base import Inspection, Source
from sharkbench.workloads.base import AnyWorkload


class PythonSource(Source):
    """Code can read anything, so it is run each time, and is known by what it built."""

    def __init__(self, scratch: Path) -> None:
        require(self.packages, "Loading a module")
        self.state_file = scratch / "state.pt"

    @abstractmethod
    def build(self) -> Any:
        """In a worker: the user's (module, inputs)."""

    def inspect(self, case: Case) -> Inspection:
        from sharkbench.sources.modules.loading import inspect_module

        return inspect_module(self.build, case, self.state_file)

    def load(self, case: Case) -> AnyWorkload:
        from sharkbench.sources.modules.loading import load_module

        return load_module(self.build, case, self.state_file)


class PythonFile(PythonSource):
    def __init__(self, path: Path, function: str, scratch: Path) -> None:
        super().__init__(scratch)
        self.path, self.function = path.resolve(), function
        try:
            ast.parse(path.read_bytes(), str(path))
        except OSError as error:
            raise Unavailable(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        except (SyntaxError, ValueError) as error:
            raise RequestError(f"{path} is not valid Python: {error}. Mend it, and save it as UTF-8.") from error

    def build(self) -> Any:
        # As when the file is run, it can import its neighbours and sees no arguments of ours.
        packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), self.path.parents))
        roots = [self.path.parent, *(package.parent for package in packages[-1:])]
        sys.path[:] = [*map(str, roots), *sys.path, str(Path.cwd())]
        sys.dont_write_bytecode = True  # Bytecode could outlive an edit that keeps the file's size and time.
        sys.argv = [str(self.path)]
        parts = [*(package.name for package in reversed(packages)), self.path.stem]
        holder = sys.modules.get(parts[0])
        is_free = holder is None or str(roots[-1] / parts[0]) in getattr(holder, "__path__", ())
        name = ".".join(parts) if is_free and all(map(str.isidentifier, parts)) else "user_model"
        try:
            module = importlib.import_module(name) if "." in name else _run_file(name, self.path)
            function = getattr(module, self.function, None)
            if callable(function):
                return function()
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.path)]
            place = f"{self.path.name}, line {lines[-1]}" if lines else f"{self.path.name}:{self.function}()"
            fix = "Install that package with pip." if isinstance(error, ModuleNotFoundError) else "Mend the file."
            raise RequestError(f"{place}: {summarise(error)}\n{fix}") from error
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise RequestError(
            f"{self.path.name} has no function {self.function!r}. It defines: {', '.join(own) or 'none'}."
        )


def _run_file(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class LiveModule(PythonSource):
    """Workers get a copy, through this run's own scratch folder. The caller's module is never changed."""

    def __init__(self, model: object, scratch: Path) -> None:
        from sharkbench.sources.modules.copy_check import own_outputs
        from sharkbench.sources.modules.pickling import send_to_file

        super().__init__(scratch)
        self._file = scratch / "module.pickle"
        self._search_path = list(sys.path)
        send_to_file((model, own_outputs(model)), self._file)

    def build(self) -> Any:
        return self._receive()[0]

    def inspect(self, case: Case) -> Inspection:
        from sharkbench.sources.modules.copy_check import require_same

        model, expected = self._receive()
        if expected is not None:
            require_same(model, expected)
        del model
        return super().inspect(case)

    def _receive(self) -> Any:
        sys.path[:] = self._search_path
        with self._file.open("rb") as file:
            return pickle.load(file)
