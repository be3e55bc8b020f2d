"""Define `ClassInfo`, a class with its position in the taxonomy."""

from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict


class ClassInfo(BaseModel):
    """The declared properties of one class.

    Attributes:
        parent: Its ancestors from the top down, joined by `/`. Empty if it has none.
        order: Its position among its siblings, from 0.
        normal: Whether it is a normal finding, or None if the dataset does not say.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    parent: str = ""
    order: int = 0
    normal: bool | None = None

    @property
    def ancestors(self) -> tuple[str, ...]:
        return tuple(self.parent.split("/")) if self.parent else ()

    @property
    def taxonomy(self) -> str:
        """The ancestors and the class itself, joined by `/`."""
        return "/".join((*self.ancestors, self.name))


def group_siblings[Class: ClassInfo](classes: Iterable[Class]) -> list[list[Class]]:
    """Group `classes` by their full parent path, each group in declared order."""
    groups: dict[str, list[Class]] = {}
    for info in sorted(classes, key=lambda info: (info.order, info.name)):
        groups.setdefault(info.parent, []).append(info)
    return list(groups.values())


def get_ancestor_path(info: ClassInfo, depth: int) -> tuple[str, ...]:
    """Return the path to the ancestor of `info` at `depth`. If the branch is shorter, it ends in the class itself."""
    return (*info.ancestors, info.name)[:depth]
