"""The TOML format of recipes, and its size limit."""

import os
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tomo_scmd as tomo
from tomo_scmd.io.recipes import MAX_RECIPE_CHARACTERS, serialize_recipe


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=50))
def test_per_view_values_take_one_line_and_round_trip_exactly(drift):
    text = serialize_recipe(tomo.Recipe.from_values(drift=drift, flats='C:\\scans\\"a".tif'))
    assert len(text.splitlines()) == 3
    assert tomllib.loads(text) == {
        "format_version": 2,
        "drift": drift,
        "flats": 'C:\\scans\\"a".tif',
    }


def test_recipe_with_values_for_100_000_views_is_read(tmp_path):
    values = (-1e-5 * np.random.default_rng(0).random(200_000)).tolist()  # The longest reprs.
    recipe = tomo.Recipe.from_values(angles_deg=values[::2], drift=values[::2], shifts=values)
    (tmp_path / "recipe.toml").write_text(serialize_recipe(recipe))
    assert tomo.load_recipe(tmp_path / "recipe.toml").shifts == recipe.shifts


def test_recipe_above_size_limit_is_rejected(tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_text("strength = 2\n")
    os.truncate(path, MAX_RECIPE_CHARACTERS + 1)
    with pytest.raises(tomo.TomoError, match=r"recipe\.toml.*limit of 16,777,216 characters"):
        tomo.load_recipe(path)


@pytest.mark.parametrize(
    ("line", "remedy_pattern"),
    [
        (r'flats = "C:\data"', "single quotes"),
        ("center = 15,25", "decimal point"),
        ("reverse = True", "lower case"),
        ("rows = 10:20", "in quotes"),
        ("axis = vertical", "in quotes"),
        ("axis = “vertical”", "typographic"),
        ("strength = .5", "both sides"),
        ("passes = 4", "duplicate"),
        ("center: 15", "name = value"),
        ("drift = [1, 2", "close every"),
    ],
)
def test_syntax_error_names_the_line_and_the_cause(tmp_path, line, remedy_pattern):
    (tmp_path / "a.toml").write_text(f"passes = 3\n\n{line}\n", "utf-8", newline="\r\n")
    with pytest.raises(tomo.InputError, match=rf"a\.toml: line 3 .*{remedy_pattern}"):
        tomo.load_recipe(tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("encoding", "message_pattern"),
    [("utf-16", "line 1 .*UTF-16"), ("utf-16-le", "UTF-16"), ("cp1252", "line 2 .*code page")],
)
def test_encoding_error_names_the_cause(tmp_path, encoding, message_pattern):
    (tmp_path / "a.toml").write_text("passes = 3\n# 5 µm\n", encoding)
    with pytest.raises(tomo.InputError, match=rf"{message_pattern}.*Save it as UTF-8"):
        tomo.load_recipe(tmp_path / "a.toml")
