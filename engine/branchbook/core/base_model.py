"""Base classes of the immutable pydantic models."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from branchbook.core.errors import InputError, format_validation_error

Json = dict[str, Any]


class FrozenModel(BaseModel):
    # Validators are built on first use, so a command builds only those of the types that it uses.
    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")

    def copy_with(self, **changes: Any) -> Self:
        """Return a copy with `changes` applied, without validation."""
        return self.model_copy(update=changes)


class InputModel(FrozenModel):
    """A value that Python callers construct. An invalid argument raises InputError."""

    if not TYPE_CHECKING:

        def __init__(self, /, **fields):
            try:
                super().__init__(**fields)
            except ValidationError as error:
                raise InputError(
                    f"{type(self).__name__} cannot be created: {format_validation_error(error)}."
                ) from None

        # Without this, pydantic would call it for nested values too, and errors would lose their location.
        __init__.__pydantic_base_init__ = True
