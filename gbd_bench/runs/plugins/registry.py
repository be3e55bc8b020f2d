"""Find a method, layer, adapter or augmentation by name, entry point or file."""

import hashlib
import importlib
import os
import sys
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from gbd_bench.core.errors import GbdError, make_unknown_name_error
from gbd_bench.core.references import InMemoryReference
from gbd_bench.methods.registry import METHODS
from gbd_bench.runs.plugins.digests import digest_class, digest_files
from gbd_bench.runs.plugins.import_graph import (
    ENTRY_FILE,
    ENTRY_MODULE,
    collect_sources,
    find_user_file,
    locate_module,
    read_source,
)
from gbd_bench.runs.plugins.loader import get_search_path, load_module
from gbd_bench.runs.spec import digest_json
from gbd_bench.training.component import Component, SourceFile

_BUILT_IN_TARGETS = {
    "method": METHODS,
    "layer": {"scan": "gbd_bench.models.scan:Scan", "scan-released": "gbd_bench.models.scan_released:ReleasedScan"},
    "adapter": {"linear": "gbd_bench.models.adapter:Adapter"},
    "augment": {},
}
_IN_MEMORY_PREFIX = "class in memory "
_MAX_LOAD_ATTEMPTS = 8


def make_class_reference(cls: type) -> str:
    """Return the name of a built-in class, or a reference that carries any other class, as from a notebook."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    names = {target.partition(":")[2]: name for table in _BUILT_IN_TARGETS.values() for name, target in table.items()}
    if cls.__module__.startswith("gbd_bench.") and cls.__name__ in names:
        return names[cls.__name__]
    files: dict[str, SourceFile] = {}
    if file and file.endswith(".py") and cls.__module__ != "__main__":
        path = Path(file).absolute()
        if find_user_file(cls.__module__, sys.path) == path:
            files = collect_sources(cls.__module__, sys.path)
        else:
            files = collect_sources(ENTRY_MODULE, get_search_path(ENTRY_MODULE, path), path)
    return _make_reference(Component(cls, cls.__name__, digest_json([digest_class(cls), digest_files(files)]), files))


def find_plugin(kind: str, name: str) -> Component:
    """Resolve a reference, a built-in name, an entry point in `gbd_bench.KINDs`, `FILE.py:Class` or `module:Class`."""
    if isinstance(name, InMemoryReference):
        return name.target
    if name.startswith(_IN_MEMORY_PREFIX):
        return _find_live_class(kind, name)
    built_in = _BUILT_IN_TARGETS[kind]
    target = built_in.get(name, name)
    if ":" not in target:
        installed = {point.name: point.value for point in entry_points(group=f"gbd_bench.{kind}s")}
        if name not in installed:
            raise GbdError(f"{make_unknown_name_error(kind, name, [*built_in, *installed])} Or give FILE.py:Class.")
        target = installed[name]
    location, _, class_name = target.rpartition(":")
    if name in built_in:
        return Component(getattr(importlib.import_module(location), class_name), name, None, {})
    importlib.invalidate_caches()  # A helper may have been created since the last import.
    module_name, entry_path = location, None
    if location.endswith(".py"):
        module_name, entry_path = ENTRY_MODULE, Path(location).expanduser().resolve()
        if not entry_path.is_file():
            raise GbdError(f"The {kind} file {location} does not exist.")
        name = f"{entry_path.name}:{class_name}"
    is_user_code = bool(entry_path or (location and find_user_file(location, sys.path)))
    try:
        module, files = _load_user_module(module_name, entry_path) if is_user_code else _load_installed(location)
    except GbdError:
        raise
    except Exception as error:
        raise _make_load_error(entry_path or f"The {kind} {name}", error) from error
    import_target = (module_name, class_name) if is_user_code else None
    return Component(_get_class(module, class_name, location), name, digest_files(files), files, import_target)


def load_stored_plugin(name: str, module_name: str, class_name: str, files: dict[str, SourceFile]) -> str:
    """Execute a run's copy of a plug-in, and return a reference to it that `find_plugin` accepts."""
    try:
        module = load_module(module_name, files)
    except Exception as error:
        raise _make_load_error(f"The run's copy of {name}", error) from error
    cls = _get_class(module, class_name, name)
    return _make_reference(Component(cls, name, digest_files(files), files, (module_name, class_name)))


def digest_legacy_plugin(component: Component) -> str:
    """Return the digest of `component` in the results of runs that have no copy of their sources.

    It covers the bytes of a plug-in file and of the helpers in its directory, or of a module's whole package.
    """
    if entry := component.files.get(ENTRY_FILE):
        helper_paths = [file.path for name, file in component.files.items() if file.path == entry.path.parent / name]
        paths = [entry.path, *helper_paths]
    elif component.import_target:
        paths = _list_package_files(component.import_target[0])
    else:
        paths = [file.path for file in component.files.values()]
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(paths))).hexdigest()


def _make_reference(component: Component) -> InMemoryReference[Component]:
    return InMemoryReference(f"{_IN_MEMORY_PREFIX}{component.source_digest!s:.12}:{component.name}", component)


def _find_live_class(kind: str, name: str) -> Component:
    """Find a class of this process by the text of its reference, which is all that a run directory stores."""
    from torch import nn

    pending: list[type] = [nn.Module]
    while pending:
        cls = pending.pop()
        pending += cls.__subclasses__()
        if name.endswith(f":{cls.__name__}") and (reference := make_class_reference(cls)) == name:
            return find_plugin(kind, reference)
    raise GbdError(f"The {kind} was a class in another process, or has changed since. Put it in a file: FILE.py:Class.")


def _load_user_module(module_name: str, entry_path: Path | None) -> tuple[ModuleType, dict[str, SourceFile]]:
    """Load a plug-in. If it extends `sys.path` and so reaches other helpers, load it again with those."""

    def collect_files() -> dict[str, SourceFile]:
        return collect_sources(module_name, get_search_path(module_name, entry_path), entry_path)

    for _ in range(_MAX_LOAD_ATTEMPTS):
        files = collect_files()
        try:
            module = load_module(module_name, files)
        except Exception:
            if collect_files() == files:
                raise
        else:
            if collect_files() == files:
                return module, files
    raise GbdError(f"The sources of {entry_path or module_name} change every time that it is imported.")


def _load_installed(module_name: str) -> tuple[ModuleType, dict[str, SourceFile]]:
    """Import a plug-in from an installed distribution. Its sources are its whole top-level package."""
    module = importlib.import_module(module_name)
    if getattr(module, "__file__", None) is None or not (paths := _list_package_files(module_name)):
        raise GbdError(f"{module_name} has no source file. Put the class in a file and give FILE.py:Class.")
    root = Path(os.path.commonpath(path.parent for path in paths))
    # Stored with the module, which is not imported again when the distribution is upgraded.
    if "__gbd_sources__" not in vars(module):
        files = {path.relative_to(root).as_posix(): read_source(path) for path in paths}
        vars(module)["__gbd_sources__"] = files
    return module, vars(module)["__gbd_sources__"]


def _list_package_files(module_name: str) -> list[Path]:
    location = locate_module(module_name.partition(".")[0], sys.path)
    if location is None:
        return []
    paths = [path for directory in location.directories for path in Path(directory).rglob("*.py")]
    return paths or ([location.file] if location.file and location.file.suffix == ".py" else [])


def _get_class(module: ModuleType, class_name: str, module_label: str) -> type:
    from torch import nn  # Imported lazily, because a method that reads no image does not need torch.

    classes = {name: cls for name, cls in vars(module).items() if isinstance(cls, type) and issubclass(cls, nn.Module)}
    if class_name not in classes:
        raise make_unknown_name_error(f"nn.Module class in {module_label}:", class_name, classes)
    return classes[class_name]


def _make_load_error(subject: object, error: Exception) -> GbdError:
    return GbdError(f"{subject} cannot be loaded. {type(error).__name__}: {error}")
