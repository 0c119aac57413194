"""The base class of validated settings, whose errors list the allowed values."""

import difflib
import functools
import os
import reprlib
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from tomo_scmd.errors import InputError

_TYPE_NAMES = {"number": "a number", "integer": "an integer", "boolean": "true, false"}
_BOUND_NAMES = {"exclusiveMinimum": "above", "minimum": "from", "maximum": "up to"}


class Settings(BaseModel):
    """An immutable pydantic model that rejects unknown fields and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    case_sensitive_fields: ClassVar[tuple[str, ...]] = ()
    """The settings that can contain paths, and are therefore not converted to lowercase."""

    @classmethod
    def from_values(cls, **values: Any) -> Self:
        """Normalize and validate user-supplied `values`, and return them as an instance.

        Raises:
            InputError: If a name is unknown or a value is invalid.
        """
        values = {
            name: _normalize_value(value, name in cls.case_sensitive_fields)
            for name, value in values.items()
        }
        try:
            return cls(**values)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
        if name not in cls.model_fields:
            matches = difflib.get_close_matches(name, cls.model_fields, n=1)
            remedy = (
                f"Did you mean {matches[0]}?" if matches else f"Use {', '.join(cls.model_fields)}."
            )
            raise InputError(f"There is no setting named {name}. {remedy}")
        value = reprlib.repr(values.get(name))
        if allowed := cls.describe_allowed_values(name):
            raise InputError(f"{name} must be {allowed}; got {value}.")
        raise InputError(f"{name} cannot be {value}. {cls.model_fields[name].description}")

    @classmethod
    def get_choices(cls, name: str) -> list[str]:
        """Return the keywords that the setting `name` accepts; [] if it accepts other values."""
        choices = _list_choices(_get_schema(cls)["properties"][name])
        return [] if any(" " in choice for choice in choices) else choices

    @classmethod
    def describe_allowed_values(cls, name: str) -> str:
        """Describe the values that the setting `name` accepts; "" if they include free text."""
        choices = _list_choices(_get_schema(cls)["properties"][name])
        return " or ".join(filter(None, [", ".join(choices[:-1]), *choices[-1:]]))


def _normalize_value(value: object, is_case_sensitive: bool) -> object:
    """Convert NumPy values and paths to Python types, keywords to lowercase, "none" to None."""
    if isinstance(value, str):
        keyword = value.strip().lower()
        if keyword == "none":
            return None
        return value if is_case_sensitive and keyword != "auto" else keyword
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


@functools.cache
def _get_schema(model: type[Settings]) -> dict[str, Any]:
    return model.model_json_schema()


def _list_choices(schema: dict[str, Any]) -> list[str]:
    if "anyOf" in schema:
        options = [option for option in schema["anyOf"] if option.get("type") not in (None, "null")]
        # If an option is free text, such as a filename, a partial list would be misleading.
        is_complete = all(map(_list_choices, options))
        return (
            [choice for option in options for choice in _list_choices(option)]
            if is_complete
            else []
        )
    if "enum" in schema or "const" in schema:
        return list(map(str, schema.get("enum") or [schema["const"]]))
    if schema.get("type") in _TYPE_NAMES:
        limits = [
            f"{word} {schema[key]:,.0f}" for key, word in _BOUND_NAMES.items() if key in schema
        ]
        return " ".join([_TYPE_NAMES[schema["type"]], *limits]).split(", ")
    return _list_choices(schema["items"]) if "enum" in schema.get("items", ()) else []
