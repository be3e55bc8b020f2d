"""Define the base class of typed settings."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Immutable settings, in which a misspelt name is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Published:
    """The authors' value of a setting whose default differs: `blocks: Annotated[int, Published(2)] = 1`."""

    value: Any


def get_published_values(settings: type[BaseModel]) -> dict[str, Any]:
    """Return the values that `--recipe published` substitutes for the defaults of `settings`."""
    fields = settings.model_fields.items()
    return {name: marker.value for name, field in fields for marker in field.metadata if type(marker) is Published}
