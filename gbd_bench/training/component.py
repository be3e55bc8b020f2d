"""Define `Component`: a method, layer, adapter or augmentation with its settings. This module imports no torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from gbd_bench.core.settings import Settings


@dataclass(frozen=True)
class SourceFile:
    """A module's `__file__` and source text. `stored_name` names a run's copy of it in tracebacks."""

    path: Path
    text: str
    stored_name: str | None = None


@dataclass(frozen=True)
class Component:
    """A class, its name in results and its settings."""

    cls: Any
    name: str
    source_digest: str | None  # The digest of a plug-in's code, or None for a built-in class.
    files: dict[str, SourceFile] = field(repr=False)  # A plug-in's source files, by path from the import root.
    import_target: tuple[str, str] | None = None  # The module and class name, if the class can be rebuilt from `files`.
    settings: BaseModel = Settings()  # noqa: RUF009 (immutable)

    @property
    def key(self) -> str:
        """A string that is equal for components with the same behaviour."""
        return f"{self.name} {self.source_digest} {self.settings.model_dump_json()}"
