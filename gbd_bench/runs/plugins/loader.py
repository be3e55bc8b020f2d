"""Execute a plug-in from exactly the source text that was digested.

The plug-in and its helpers are imported below a private package, `gbd_plugin_<digest>`, and their import
statements are redirected to it. So an edited helper is a new module, two plug-ins can have helpers of the
same name, and no public name in `sys.modules` changes.
"""

import builtins
import importlib
import linecache
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from gbd_bench.runs.plugins.digests import digest_files
from gbd_bench.runs.plugins.import_graph import ENTRY_FILE, locate_module
from gbd_bench.training.component import SourceFile

# The entries that each plug-in has prepended to `sys.path`. Like `sys.path`, this is process-wide import state.
_prepended_paths: dict[Path | str, list[str]] = {}


def get_search_path(module_name: str, entry_path: Path | None) -> list[str]:
    """Return the directories in which the imports of a plug-in are resolved."""
    plugin_directory = [str(entry_path.parent)] if entry_path else []
    return [*_prepended_paths.get(entry_path or module_name, []), *plugin_directory, *sys.path]


def load_module(module_name: str, files: Mapping[str, SourceFile]) -> ModuleType:
    """Import `module_name` from `files`. Loading equal files again returns the same module."""
    package = f"gbd_plugin_{digest_files(files)[:16]}"
    entry_path = files[ENTRY_FILE].path if ENTRY_FILE in files else None
    finders = {finder.package: finder for finder in sys.meta_path if isinstance(finder, _PluginFinder)}
    if package not in finders or finders[package].files != files:
        if package in finders:
            sys.meta_path.remove(finders[package])
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            del sys.modules[name]
        sys.meta_path.insert(0, _PluginFinder(package, files, get_search_path(module_name, entry_path)))
    if module := sys.modules.get(f"{package}.{module_name}"):
        return module

    # Imported lazily, because built-in methods that read no image do not need torch.
    from gbd_bench.training.randomness import seed_import

    previous_path = list(sys.path)
    # Dynamic imports and extension modules bypass `files` and need the directory on `sys.path`.
    if entry_path and entry_path.parent.is_dir() and str(entry_path.parent) not in sys.path:
        sys.path.append(str(entry_path.parent))
    try:
        with seed_import():
            return importlib.import_module(f"{package}.{module_name}")
    finally:
        added_count = len(sys.path) - len(previous_path)
        for index in range(added_count, 0, -1):
            if sys.path[index : index + len(previous_path)] == previous_path:
                _prepended_paths[entry_path or module_name] = sys.path[:index]
                break


class _PluginFinder:
    """Find the modules of one private package in `files`."""

    def __init__(self, package: str, files: Mapping[str, SourceFile], search_path: Sequence[str]) -> None:
        self.package, self.files, self.search_path = package, files, search_path
        self.top_level_names = {name.partition("/")[0].removesuffix(".py") for name in files}
        self.builtins = vars(builtins) | {"__import__": self.import_module}

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != self.package:
            return None
        stem = name.replace(".", "/")
        if file := self.files.get(f"{stem}/__init__.py") or self.files.get(f"{stem}.py"):
            directories = [str(file.path.parent)] if f"{stem}/__init__.py" in self.files else None
            loader = _PluginLoader(fullname, file, self.builtins)
            return spec_from_file_location(fullname, file.path, loader=loader, submodule_search_locations=directories)
        if name and not any(file_name.startswith(f"{stem}/") for file_name in self.files):
            return None
        spec = ModuleSpec(fullname, None, is_package=True)  # The private package, or a namespace package.
        if name and (location := locate_module(name, self.search_path)):
            spec.submodule_search_locations = location.directories
        return spec

    def import_module(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        """Implement `__import__` for the plug-in's modules."""
        top_level_name = name.partition(".")[0]
        if level or top_level_name not in self.top_level_names:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{top_level_name}"]


class _PluginLoader(SourceFileLoader):
    """Compile `file.text`, bypassing the bytecode cache, which can miss an edit within the same second."""

    def __init__(self, fullname: str, file: SourceFile, module_builtins: dict[str, Any]) -> None:
        super().__init__(fullname, str(file.path))
        self._file, self._builtins = file, module_builtins

    def get_code(self, fullname: str) -> CodeType:
        text, stored_name = self._file.text, self._file.stored_name
        if stored_name:  # Tracebacks and `inspect` must show the copy, not the edited file.
            linecache.cache[stored_name] = (len(text), None, text.splitlines(keepends=True), stored_name)
        return compile(text, stored_name or self.path, "exec")

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)
