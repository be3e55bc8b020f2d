"""Parse stored JSON files, which carry a `format` version."""

from pydantic import BaseModel, ValidationError

from gbd_bench.core.errors import GbdError, make_validation_error


class NewerFormatError(GbdError):
    """A later release wrote the file, so it is not corrupt and must not be replaced."""


def parse_stored_json[Model: BaseModel](model: type[Model], content: bytes, source: object) -> Model:
    """Validate `content` as `model`. The error names `source`, and distinguishes a newer format from corruption."""
    try:
        return model.model_validate_json(content)
    except ValidationError as error:
        for detail in error.errors():
            if detail["loc"] == ("format",) and isinstance(detail["input"], int) and detail["input"] > 1:
                raise NewerFormatError(
                    f"{source} has format {detail['input']}, which is newer than this release reads. Upgrade gbd-bench."
                ) from None
        raise make_validation_error(source, error) from None
