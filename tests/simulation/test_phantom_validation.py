"""Invalid fields of a `Phantom` raise an `InputError` that names the field and its value."""

import re

import pytest

import tomo_scmd as tomo

SPHERE = {"value": 1, "center": (0, 0), "radii": (0.5, 0.5, 0.5)}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"ellipsoids": [SPHERE, SPHERE | {"radii": (1, -2, 1)}]},
            "ellipsoids[1].radii[1] is -2. Input should be greater than 0",
        ),
        ({"ellipsoids": [SPHERE | {"value": float("nan")}]}, "ellipsoids[0].value is nan"),
        ({"bars": [{"value": 1}]}, "bars[0].center is missing"),
        ({"grains": 3}, "grains is 3"),
        ({"spheres": []}, "spheres is []. Extra inputs"),
    ],
)
def test_invalid_fields_raise_input_error(fields, message):
    with pytest.raises(tomo.InputError, match=re.escape(message)):
        tomo.Phantom(**fields)
