"""Field types, group labels and the field constructor shared by the setting definitions."""

from typing import Annotated, Any, Literal

from pydantic import Field

Auto = Literal["auto"]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]

# Labels of the setting groups in `--help` and in the app.
READING, PREPARATION, IMAGE = "Scan reading", "Scan preparation", "Image settings"
SOLVER, MEASURED, OUTPUT = "Solver settings", "Measured values", "Output and slabs"


def define_setting(default: Any, group: str, help_text: str) -> Any:
    return Field(default, description=help_text, json_schema_extra={"group": group})
