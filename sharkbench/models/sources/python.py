"""Modules that Python code builds: FILE.py:FUNCTION, and one that the caller passes."""

import ast
import importlib.util
import pickle
import sys
import traceback
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sharkbench.core.case import Case
from sharkbench.core.errors import RequestError, summarise
from sharkbench.core.versions import require
from sharkbench.models.sources.base import Inspection

if TYPE_CHECKING:
    from sharkbench.models.workload import Workload


class PythonSource(ABC):
    """Code can read anything, so it is run each time, and is known by what it built."""

    packages: tuple[str, ...] = ("torch", "numpy")

    def __init__(self, scratch: Path) -> None:
        require(self.packages, "Loading a module")
        self.state_file = scratch / "state.pt"

    @abstractmethod
    def build(self) -> Any:
        """In a worker: the user's (module, inputs)."""

    def identity(self) -> None:
        return None

    def inspect(self, case: Case) -> Inspection:
        from sharkbench.models.sources.user_module import inspect_module

        return inspect_module(self, case)

    def fetch_weights(self, case: Case) -> None:
        return None

    def load(self, case: Case) -> "Workload":
        from sharkbench.models.sources.user_module import load_module

        return load_module(self, case)

    def processor_files(self) -> dict[str, Path]:
        return {}


class PythonFile(PythonSource):
    def __init__(self, path: Path, function: str, scratch: Path) -> None:
        super().__init__(scratch)
        self.path, self.function = path.resolve(), function
        try:
            ast.parse(path.read_bytes(), str(path))
        except OSError as error:
            raise RequestError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        except (SyntaxError, ValueError) as error:
            raise RequestError(f"{path} is not valid Python: {error}. Mend it, and save it as UTF-8.") from error

    def build(self) -> Any:
        # As when the file is run, it can import its neighbours and sees no arguments of ours.
        sys.path[:] = [str(self.path.parent), *sys.path, str(Path.cwd())]
        sys.dont_write_bytecode = True  # Bytecode could outlive an edit that keeps the file's size and time.
        sys.argv = [str(self.path)]
        taken = self.path.stem in sys.modules or not self.path.stem.isidentifier()
        spec = importlib.util.spec_from_file_location("user_model" if taken else self.path.stem, self.path)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
            function = getattr(module, self.function, None)
            if callable(function):
                return function()
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(self.path)
            ]
            place = f"{self.path.name}, line {lines[-1]}" if lines else f"{self.path.name}:{self.function}()"
            fix = "Install that package with pip." if isinstance(error, ModuleNotFoundError) else "Mend the file."
            raise RequestError(f"{place}: {summarise(error)}\n{fix}") from error
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == spec.name]
        raise RequestError(
            f"{self.path.name} has no function {self.function!r}. It defines: {', '.join(own) or 'none'}."
        )


class LiveModule(PythonSource):
    """Workers get a copy, through this run's own scratch folder. The caller's module is never changed."""

    def __init__(self, model: object, scratch: Path) -> None:
        from sharkbench.models.sources.pickling import send_to_file

        super().__init__(scratch)
        self._file = scratch / "module.pickle"
        self._search_path = list(sys.path)
        send_to_file(model, self._file)

    def build(self) -> Any:
        sys.path[:] = self._search_path
        with self._file.open("rb") as file:
            return pickle.load(file)
