"""Define `InMemoryReference`, with which options hold a class, a module or a table in place of a name."""

from typing import Annotated, Self

from pydantic import ValidatorFunctionWrapHandler, WrapValidator


class InMemoryReference[Target](str):
    """A name that carries the object that it names. The name includes a digest, so equal names have equal targets.

    JSON and pickle store only the name, so a reference from a file or another process is a plain `str`.
    """

    target: Target

    def __new__(cls, name: str, target: Target) -> Self:
        reference = super().__new__(cls, name)
        reference.target = target
        return reference

    def __str__(self) -> Self:
        return self  # `str(name_or_path)` must not drop the target.

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (super().__str__(),)


def _preserve_reference(value: object, validate: ValidatorFunctionWrapHandler) -> str:
    return value if isinstance(value, InMemoryReference) else validate(value)


# For pydantic fields: one of type `str` would convert a reference to a plain string.
type NameOrReference = Annotated[str, WrapValidator(_preserve_reference)]
