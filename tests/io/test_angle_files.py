import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tomo_scmd import TomoError
from tomo_scmd.io.formats.angle_files import read_angles
from tomo_scmd.io.read_context import ReadContext


@pytest.fixture(scope="module")
def parse_angles(tmp_path_factory):
    path = tmp_path_factory.mktemp("angles") / "angles.txt"

    def parse_angles(text, diagnostics=None):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_angles(path, ReadContext(), [] if diagnostics is None else diagnostics).tolist()

    return parse_angles


@pytest.mark.parametrize(
    "text",
    [
        "-7.5\n0\n22.25\n",
        "\ufeffAngle\r\n\r\n-7.5\r\n0\r\n\r\n22.25",
        "Scan 12 of 2024\n# stage 3\n−7.5°\n0°\n+22.25 deg  # last\n",
        "Winkel (°)\n-7,5\n0\n22,25\n".encode("cp1252"),
        "Angle, deg\n-7,5\n0,0\n22,25\n",
        "-7.5, 0, 22.25,",
        "-7.5,0,22.25",
        "-7,5; 0; 22,25",
        "-7,5 0 22,25",
        "[-7.5  0.\n 22.25]",
        "1:\t-7.5\n2:\t0\n3:\t22.25",
        "1: -7.5\n2: 0\n3: 22.25",
        "sep=;\nNr;Winkel;\n0;-7,5;\n1;0;\n2;22,25;\n;;\n",
        ',0\n0,"-7,5"\n1,0\n2,"22,25"',
        "file,time,theta\n,s,deg\na1.tif,0.5,-7.5\na2.tif,9.5,0\na3.tif,11,2.225e1",
        "# angle [deg]  time [s]\n-7.5 1.5\n0 9\n22.25 11",
        "".join(
            f"Sun Feb 10 00:22:04 2019  Projection:  {index}  angle: {angle}  "
            "Monitor 3 before: 457\n"
            for index, angle in enumerate([-7.5, 0, 22.25])
        ),
    ],
)
def test_common_text_layouts_are_parsed(parse_angles, text):
    assert parse_angles(text) == [-7.5, 0, 22.25]


@given(
    st.sampled_from([0.25, 0.5, 1, 2, 180 / 179, 15]),
    st.sampled_from([0, -90, 0.5]),
    st.sampled_from([None, ";", "\t", " ", ","]),
    st.sampled_from(["{:g}", "{:.3f}", "{:.6e}"]),
    st.booleans(),
    st.booleans(),
)
@settings(max_examples=200)
def test_generated_tables_are_parsed(
    parse_angles, step, start, delimiter, number_format, has_header, has_decimal_comma
):
    # Lines such as 0,5 and 1,506 are ambiguous: the integer parts form an index column.
    assume((step, start, delimiter, has_decimal_comma) != (180 / 179, 0.5, None, True))
    angles = start + step * np.arange(40)
    cells = [number_format.format(angle) for angle in angles]
    if has_decimal_comma and delimiter != ",":
        cells = [cell.replace(".", ",") for cell in cells]
    rows = [("index", "angle")] * has_header + list(enumerate(cells, 1))
    text = "\n".join(f"{index}{delimiter}{cell}" if delimiter else cell for index, cell in rows)
    np.testing.assert_allclose(parse_angles(text), angles, atol=1e-3)


def test_integer_angles_can_precede_the_index(parse_angles):
    text = "theta,view\n" + "".join(f"{15 * index},{index}\n" for index in range(12))
    assert parse_angles(text) == list(range(0, 180, 15))


def test_units_are_parsed_or_inferred(parse_angles):
    diagnostics = []
    assert parse_angles("0\n1.5707963\n3.1415927", diagnostics) == pytest.approx([0, 90, 180])
    assert diagnostics[0].code == "radians_assumed"
    assert parse_angles("theta (rad)\n0\n12.5663706") == pytest.approx([0, 720])
    assert parse_angles("radiograph angles in degrees\n0\n1.5\n3") == [0, 1.5, 3]


@pytest.mark.parametrize(
    ("text", "message_pattern"),
    [
        ("angle\n", "no numbers"),
        ("0\n10\n2O\n30\n", "line 3"),
        ("index,angle\n0,n/a\n1,7.5\n2,15\n3,22.5", "line 2"),
        ("0,1\n1,2\n2,1\n3,3", "decimal comma"),
        ("0.5 10\n1.5 30\n4 35", "header"),
        ("view,theta\n0,\n1,\n2,", "only an index"),
        ("0\n0.018\n0.036\n0.054", "radians twice"),
        ("0\n90\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_invalid_or_ambiguous_text_is_rejected(parse_angles, text, message_pattern):
    with pytest.raises(TomoError, match=rf"angles\.txt.*{message_pattern}"):
        parse_angles(text)
