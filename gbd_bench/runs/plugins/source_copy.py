"""Write and load `plugin-sources.json`, the copy of a run's plug-in sources."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from gbd_bench.core.atomic import write_file
from gbd_bench.core.errors import GbdError
from gbd_bench.core.formats import parse_stored_json
from gbd_bench.core.ownership import OutputKind
from gbd_bench.runs.options import RunOptions
from gbd_bench.runs.plugins.digests import digest_files
from gbd_bench.runs.plugins.import_graph import ENTRY_FILE, find_user_file
from gbd_bench.runs.plugins.loader import get_search_path
from gbd_bench.runs.plugins.registry import load_stored_plugin
from gbd_bench.training.component import Component, SourceFile

SOURCES_FILE = "plugin-sources.json"
SOURCES_OUTPUT = OutputKind("a run's copy of its plug-ins", rb'\{\s*"format": ?\d+,\s*"plugins":')


class StoredPlugin(BaseModel):
    """A plug-in's name in results, its class, and each source text by its path from the import root."""

    name: str
    module: str
    class_name: str
    files: dict[str, str]


class SourceCopy(BaseModel):
    """The plug-ins of a run, by role."""

    format: Literal[1] = 1
    plugins: dict[Literal["method", "layer", "adapter", "augment"], StoredPlugin]


def write_source_copy(run_directory: Path, components: Mapping[str, Component]) -> None:
    """Store the sources of the `components` that were loaded from user files, if there are any."""
    plugins: dict[Any, StoredPlugin] = {}
    for role, component in components.items():
        if component.import_target:
            module, class_name = component.import_target
            files = {name: file.text for name, file in component.files.items()}
            plugins[role] = StoredPlugin(name=component.name, module=module, class_name=class_name, files=files)
    if plugins:
        write_file(run_directory / SOURCES_FILE, SourceCopy(plugins=plugins).model_dump_json(indent=2))


def load_source_copy(run_directory: Path, options: RunOptions, digests: Mapping[str, str]) -> RunOptions:
    """Execute the run's copy of its plug-ins, and return `options` with references to those classes.

    Nothing is executed unless every plug-in matches `digests`, the `sources` of the run's result.
    """
    copy_path = run_directory / SOURCES_FILE
    if not copy_path.is_file():
        return options
    plugins = parse_stored_json(SourceCopy, copy_path.read_bytes(), copy_path).plugins
    files = {}
    for role, plugin in plugins.items():
        files[role] = _restore_files(plugin, getattr(options, role) or "", copy_path.absolute() / role)
        if digest_files(files[role]) != digests.get(role):
            raise GbdError(
                f"The copy of {plugin.name} in {copy_path} does not match the digest in the run's result. "
                "Restore that file, or delete it to load the plug-in from its original location."
            )
    references: dict[str, str] = {
        role: load_stored_plugin(plugin.name, plugin.module, plugin.class_name, files[role])
        for role, plugin in plugins.items()
    }
    return options.model_copy(update=references)


def _restore_files(plugin: StoredPlugin, reference: str, virtual_root: Path) -> dict[str, SourceFile]:
    """Return the stored files. `__file__` is the original path, so that data files beside it are found."""
    entry_path = Path(reference.rpartition(":")[0]).expanduser().resolve() if ENTRY_FILE in plugin.files else None
    search_path = get_search_path(plugin.module, entry_path)
    files = {}
    for name, text in plugin.files.items():
        module_name = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        path = entry_path if name == ENTRY_FILE else find_user_file(module_name, search_path)
        files[name] = SourceFile(path or virtual_root / name, text, str(virtual_root / name))
    return files
