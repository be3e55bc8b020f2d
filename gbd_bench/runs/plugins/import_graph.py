"""Find the user modules that a plug-in imports, without executing any of them."""

import ast
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import decode_source, resolve_name
from pathlib import Path
from typing import NamedTuple

from gbd_bench.core.source_digest import parse_source
from gbd_bench.training.component import SourceFile

ENTRY_MODULE = "__plugin__"  # The module name of a plug-in specified as FILE.py:Class.
ENTRY_FILE = f"{ENTRY_MODULE}.py"
# Never user code, even in an editable install: plug-ins must share these packages with the training loop.
_SHARED_PACKAGES = {"__main__", "gbd_bench", "numpy", "timm", "torch", "torchvision", "transformers"}


class ModuleLocation(NamedTuple):
    """A module's file (None for a namespace package) and the directories of its submodules."""

    file: Path | None
    directories: list[str]


def read_source(path: Path) -> SourceFile:
    return SourceFile(path, decode_source(path.read_bytes()))


def collect_sources(
    module_name: str, search_path: Sequence[str], entry_path: Path | None = None
) -> dict[str, SourceFile]:
    """Return a module and the user modules that it imports transitively, by path from the import root.

    `entry_path` is the file of `ENTRY_MODULE`, which is not looked up on `search_path`.
    """
    files: dict[str, SourceFile] = {}
    pending, visited = [module_name], {""}
    while pending:
        if (name := pending.pop()) in visited:
            continue
        visited.add(name)
        package = name.rpartition(".")[0]
        pending.append(package)
        path = entry_path if name == ENTRY_MODULE else find_user_file(name, search_path)
        if path is None:
            continue
        is_package = path.name == "__init__.py" and name != ENTRY_MODULE
        file = files[name.replace(".", "/") + ("/__init__.py" if is_package else ".py")] = read_source(path)
        pending += _list_imports(file.text, name if is_package else package, is_package)
    return dict(sorted(files.items()))


def find_user_file(module_name: str, search_path: Sequence[str]) -> Path | None:
    """Return the source file of `module_name`, unless it is missing or belongs to a library."""
    location = locate_module(module_name, search_path)
    path = location.file if location else None
    return path if path and is_user_file(module_name, path) else None


def locate_module(module_name: str, search_path: Sequence[str]) -> ModuleLocation | None:
    """Resolve `module_name` as `import` would on `search_path`, without importing its parent packages."""
    parent_name, _, leaf_name = module_name.rpartition(".")
    if parent_name:
        parent = locate_module(parent_name, search_path)
        search_path = parent.directories if parent else []
    spec = PathFinder.find_spec(leaf_name, list(search_path))
    if spec is None and not parent_name:  # An editable install can register its own finder.
        specs = (finder.find_spec(leaf_name, None) for finder in sys.meta_path if finder is not PathFinder)
        spec = next(filter(None, specs), None)
    if spec is None:
        return None
    if spec.has_location and spec.origin:
        return ModuleLocation(Path(spec.origin).absolute(), list(spec.submodule_search_locations or []))
    portions = [Path(directory, leaf_name).absolute() for directory in search_path]
    directories = [str(portion) for portion in portions if portion.is_dir()]
    return ModuleLocation(None, directories or list(spec.submodule_search_locations or []))


def is_user_file(module_name: str, path: Path) -> bool:
    """Return whether `path` is Python source outside the standard library and installed distributions."""
    package = module_name.partition(".")[0]
    if package in sys.stdlib_module_names or package in _SHARED_PACKAGES:
        return False
    if path.suffix != ".py" or {"site-packages", "dist-packages"} & set(path.parts) or not path.is_file():
        return False
    # `pip install --target` installs into a directory of any name.
    depth = module_name.count(".") + (path.name == "__init__.py")
    root = path.parents[min(depth, len(path.parents) - 1)]
    row = f"\n{path.relative_to(root).as_posix()},".encode()
    return not any(row in b"\n" + record.read_bytes() for record in root.glob("*.dist-info/RECORD"))


@lru_cache(maxsize=4096)
def _list_imports(source: str, package: str, is_package: bool) -> tuple[str, ...]:
    """Return the absolute name of every module that an import statement in `source` may refer to."""
    names = []
    for node in ast.walk(parse_source(source) or ast.Module([], [])):
        match node:
            case ast.Import(aliases):
                names += [alias.name for alias in aliases]
            case ast.ImportFrom(module, aliases, level):
                # Below a placeholder root, a relative import in a top-level module names a top-level module.
                base = "." * level + (module or "") if level else f"root.{module}"
                with suppress(ImportError):  # Beyond the root: the statement raises when it is executed.
                    base = resolve_name(base, f"root.{package}".rstrip("."))
                    names += [f"{base}.{alias.name}".removeprefix("root.") for alias in aliases]
            case ast.Assign([ast.Name("__all__")], ast.List(items) | ast.Tuple(items)) if is_package:
                # `from package import *` imports the submodules in `__all__`.
                names += [f"{package}.{item.value!s}" for item in items if isinstance(item, ast.Constant)]
    return tuple(names)
