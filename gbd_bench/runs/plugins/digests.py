"""Digest the code that a run executes. Only an edit that changes the syntax tree changes the run's identity."""

import dis
import hashlib
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from gbd_bench.core.source_digest import digest_code, digest_source, normalise_source, walk_code
from gbd_bench.runs.plugins.import_graph import collect_sources, is_user_file
from gbd_bench.runs.spec import digest_json
from gbd_bench.training.component import Component, SourceFile

LIBRARY_SOURCE_KEY = "gbd-bench"  # The key of `digest_library` among a run's `sources`.
_IDENTITY_MODULE = re.compile(r"gbd_bench\.(?:methods|clustering|models|features|training)\b[\w.]*")
_IMPORT = re.compile(r"^\s*(?:from (\S+) )?import (.+)", re.MULTILINE)
_IMPORT_ROOT = Path(__file__).parents[3]


def digest_files(files: Mapping[str, SourceFile]) -> str:
    """Return the digest of a plug-in's sources, which does not depend on the directory that holds them."""
    return digest_json({name: digest_source(file.text) for name, file in files.items()})


def digest_library(components: Iterable[Component]) -> str:
    """Return the digest of the library code that determines the predictions of a run with `components`."""
    return digest_json({name: digest_source(source) for name, source in collect_library_sources(components).items()})


def collect_library_sources(components: Iterable[Component]) -> dict[str, bytes]:
    """Return the modules in `_IDENTITY_MODULE` that `components` and the training loop import transitively."""
    pending = []
    for component in components:
        values = [*component.cls.__mro__, *vars(sys.modules.get(component.cls.__module__, sys)).values()]
        pending += [value.__module__ for value in values if isinstance(value, type | FunctionType)]
        pending += [name for file in component.files.values() for name in _find_imports(file.text)]
        if getattr(component.cls, "reads_images", True):
            pending += ["gbd_bench.training.loop", "gbd_bench.models.backbones.precomputed"]
    sources: dict[str, bytes] = {}
    while pending:
        name = pending.pop()
        if _IDENTITY_MODULE.fullmatch(name) and name not in sources and (spec := find_spec(name)) and spec.origin:
            # Stored with the loaded module, because a process does not execute edits made after the import.
            sources[name] = vars(spec).setdefault("source", Path(spec.origin).read_bytes())
            pending += [name.rpartition(".")[0], *_find_imports(sources[name])]
    return sources


def _find_imports(source: str | bytes) -> Iterator[str]:
    """Yield each imported module, and for `from package import a, b` also the possible submodules `a` and `b`."""
    for parent, aliases in _IMPORT.findall(normalise_source(source)):
        names = [alias.partition(" ")[0] for alias in aliases.split(", ")]
        yield from [parent] if parent else names
        if _IDENTITY_MODULE.fullmatch(parent) and _IMPORT_ROOT.joinpath(*parent.split(".")).is_dir():
            yield from (f"{parent}.{name}" for name in names)


def digest_class(cls: type) -> str:
    """Return the digest of a class in memory, and of what it uses from its module and other user modules."""
    visited: set[int] = set()

    def is_user_module(name: str) -> bool:
        file = getattr(sys.modules.get(name), "__file__", None)
        return name in (cls.__module__, "__main__") or (file is not None and is_user_file(name, Path(file)))

    def find_references(namespace: Mapping[str, object], names: list[str]) -> list[object]:
        """Return the values of `names` in `namespace` and, for `helper.name`, in its user modules."""
        values, namespaces = [], [namespace]
        for current in namespaces:
            for value in (current[name] for name in names if name in current):
                if not isinstance(value, ModuleType):
                    values.append(value)
                elif all(vars(value) is not other for other in namespaces) and (
                    is_user_module(value.__name__) or (value.__spec__ and value.__spec__.origin is None)
                ):
                    namespaces.append(vars(value))
        return values

    def describe_value(value: object) -> Iterator[object]:
        if isinstance(value, classmethod | staticmethod | property):
            yield from describe_value(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, list | tuple | dict):
            for item in value.items() if isinstance(value, dict) else value:
                yield from describe_value(item)
        elif isinstance(value, set | frozenset):
            yield sorted(map(repr, value))
        elif isinstance(value, str | bytes | int | float | None):
            yield value
        elif not isinstance(value, type | FunctionType):
            yield value.tolist() if hasattr(value, "tolist") else None
        elif not is_user_module(value.__module__):
            yield value.__module__, value.__qualname__
        elif id(value) not in visited:
            visited.add(id(value))
            if isinstance(value, type):
                # The closure of `__annotate__` holds the class's docstring and line number.
                members = {
                    name: member
                    for name, member in vars(value).items()
                    if not name.startswith("__annotate" if isinstance(member, FunctionType) else "__")
                }
                yield from describe_value([value.__bases__, members])
            else:
                yield digest_code(value.__code__), _digest_local_imports(value.__code__)
                names = [name for code in walk_code(value.__code__) for name in code.co_names]
                references = find_references(value.__globals__, [name for name in names if name[:2] != "__"])
                cells = [cell.cell_contents for cell in value.__closure__ or ()]
                yield from describe_value([references, value.__defaults__, value.__kwdefaults__, cells])

    return hashlib.sha256(repr(list(describe_value(cls))).encode()).hexdigest()


def _digest_local_imports(function_code: CodeType) -> list[str]:
    """Return digests of the user modules that a function imports in its body."""
    module_names, package = set(), ""
    for code in walk_code(function_code):
        for instruction in dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                module_names.add(package := instruction.argval)
            elif instruction.opname == "IMPORT_FROM" and package:
                module_names.add(f"{package}.{instruction.argval}")
    return [digest_files(collect_sources(name, sys.path)) for name in sorted(module_names)]
