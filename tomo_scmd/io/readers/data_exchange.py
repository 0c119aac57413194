"""The Data Exchange HDF5 layout of the Advanced Photon Source, and simulated scans in it."""

import json

import h5py
import numpy as np

from tomo_scmd.array_types import Doubles, Indices, get_spaced_indices
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import MAX_VIEWS, deserialize_geometry
from tomo_scmd.io.filesystem.files import PathLike
from tomo_scmd.io.formats.hdf5 import Hdf5Node
from tomo_scmd.io.formats.units import KEV_PER_UNIT, MILLIMETERS_PER_UNIT, convert_to_degrees
from tomo_scmd.io.frames import SinogramFrames, match_frame_shape, split_by_position
from tomo_scmd.io.read_context import ReadContext, ReferenceKind
from tomo_scmd.io.records import SIMULATION_GROUP
from tomo_scmd.io.source import ArrayFrames, Frames, ReferenceSeries, Source
from tomo_scmd.io.versions import require_known_version
from tomo_scmd.io.writers.output import write_output
from tomo_scmd.io.writers.overwrite import OverwritePolicy
from tomo_scmd.scan.model import Scan
from tomo_scmd.validation import validate_positive_number

SUFFIXES = (".h5", ".hdf5", ".hdf")
SIMULATION_VERSION = 1

_DETECTOR = "/measurement/instrument/detector"
_FLAT_FIELDS = "/process/acquisition/flat_fields"
_PIXEL_SIZE_PATHS = {
    f"{_DETECTOR}/actual_pixel_size_x": 1e3,
    "/measurement/instrument/detection_system/objective/resolution": 1e-3,
    "/measurement/instrument/objective/resolution": 1e-3,
}
"""The standard's dataset, then TomoScan's, each with the millimeters per default unit."""
_FLAT_EXPOSURE_PATHS = (
    f"{_DETECTOR}/exposure_time_flat",
    f"{_FLAT_FIELDS}/flat_exposure_time",
    f"{_DETECTOR}/brightfield_exposure_time",
)
_SECONDS_PER_UNIT = {"": 1, "s": 1, "sec": 1, "second": 1, "ms": 1e-3}
_ENERGY_PATH = "/measurement/instrument/monochromator/energy"
_HELICAL_PITCH_PATH = "/process/acquisition/pixels_y_per_360_deg"
_DATASET_SUFFIXES = {"flat": "white", "dark": "dark"}


def read_exchange_group(exchange: Hdf5Node, data: Hdf5Node, context: ReadContext) -> Source:
    names = [name.strip() for name in data.get_attribute("axes").split(":")]
    if len(data.shape) == 3 and names != [""] and not {"x", "y"} < set(names):
        raise InputError(f"{data.path} has the axes {':'.join(names)}. Label them theta, y and x.")
    projections = data.open_frames() if len(data.shape) == 3 else SinogramFrames(data.open_frames())
    source = Source("Data Exchange", projections, default_arc_deg=180)
    if "angle" in context.requested:
        _read_angles(exchange, source)
    if simulation := exchange.get(f"/{SIMULATION_GROUP}"):
        _read_simulation(simulation, source)
        return source
    if "flat" in context.requested:
        source.flats = _read_references(exchange, "flat", projections)
        _read_flat_scale(exchange, source)
    if "dark" in context.requested:
        source.darks = _read_references(exchange, "dark", projections)
    for path, default_factor in _PIXEL_SIZE_PATHS.items():
        source.pixel_size_mm = source.pixel_size_mm or exchange.get_quantity(
            path, MILLIMETERS_PER_UNIT | {"": default_factor}, source.diagnostics
        )
    source.energy_kev = exchange.get_quantity(_ENERGY_PATH, KEV_PER_UNIT, [])
    if exchange.get_text("/process/acquisition/scan_type") == "helical":
        source.helical_pitch_pixels = exchange.get_number(_HELICAL_PITCH_PATH)
    return source


def open_exchange_references(exchange: Hdf5Node, kind: ReferenceKind) -> Frames | None:
    data = exchange.get(f"data_{_DATASET_SUFFIXES[kind]}")
    if data is None or 0 in data.shape:
        return None
    frames = data.open_frames()
    # One frame of zeros is a placeholder.
    is_placeholder = (
        frames.shape[0] == 1 and not frames.read(get_spaced_indices(frames.shape[1], 8)).any()
    )
    return None if is_placeholder else frames


def _read_references(
    exchange: Hdf5Node, kind: ReferenceKind, projections: Frames
) -> list[ReferenceSeries]:
    frames = open_exchange_references(exchange, kind)
    if frames is None:
        value = exchange.get_number(f"/process/acquisition/{kind}_fields/{kind}_field_value")
        return (
            []
            if value is None
            else [ReferenceSeries(ArrayFrames.from_constant(value, projections))]
        )
    frames = match_frame_shape(
        frames, projections, kind, f"{exchange.path}/data_{_DATASET_SUFFIXES[kind]}"
    )
    reference_angles = _read_valid_angles(
        exchange, f"theta_{_DATASET_SUFFIXES[kind]}", frames.shape[0]
    )
    theta = _read_valid_angles(exchange, "theta", projections.shape[0])
    if reference_angles is None or theta is None:
        return [ReferenceSeries(frames)]
    # References precede the view nearest in angle, but follow it if it is the last view.
    order = np.argsort(theta, kind="stable")
    nearest = order[
        np.searchsorted(theta[order][:-1] + np.diff(theta[order]) / 2, reference_angles)
    ]
    return split_by_position(
        frames, np.arange(len(reference_angles)), nearest + (nearest == len(theta) - 1)
    )


def _read_valid_angles(exchange: Hdf5Node, name: str, count: int) -> Doubles | None:
    node = exchange.get_optional(name)
    angles = node.read_values() if node and node.shape == (count,) else None
    return angles if angles is not None and (np.abs(angles) < MAX_VIEWS).all() else None


def _read_angles(exchange: Hdf5Node, source: Source) -> None:
    view_count = source.projections.shape[0]
    if theta := exchange.get("theta"):
        source.angles_deg = convert_to_degrees(
            theta.read_values(), theta.get_attribute("units"), source.diagnostics
        )
        source.angles_origin = theta.path
        # TomoScan may have stored the planned angles, including those of dropped frames.
        if len(source.angles_deg) > view_count:
            indices = _read_trigger_indices(exchange, source)
            if indices is not None and indices[-1] < len(source.angles_deg):
                source.angles_deg = source.angles_deg[indices]
    elif step := _get_rotation_value(exchange, "step"):
        start = _get_rotation_value(exchange, "start") or 0
        indices = _read_trigger_indices(exchange, source)
        indices = np.arange(view_count) if indices is None else indices
        source.angles_deg = start + step * indices.astype(float)
        source.add_note("nominal_angles", "The angles are nominal, from the stored rotation step.")


def _read_trigger_indices(exchange: Hdf5Node, source: Source) -> Indices | None:
    """Return each view's index among the camera's triggers, from areaDetector's frame counter."""
    names = "NDArrayUniqueId", "HDF5FrameLocation"
    counter, locations = (exchange.get_optional(f"/defaults/{name}") for name in names)
    if not (counter and locations and len(counter.shape) == 1) or locations.is_group:
        return None
    item, identifiers = locations.item, counter.read_values()
    if item.shape != counter.shape or item.dtype.kind not in "SO" or item.dtype.itemsize > 1024:
        return None
    identifiers = identifiers[item[...] == f"{exchange.path}/data".encode()]
    steps = np.diff(identifiers)
    if len(identifiers) != source.projections.shape[0] or not ((steps >= 1) & (steps < 1e6)).all():
        return None
    if dropped_count := int(steps.sum()) - len(steps):
        message = f"Frames that the camera dropped, by {counter.path}: {dropped_count}."
        source.add_note("dropped_frames", message)
    return np.cumsum([0, *steps]).astype(np.intp)


def _get_rotation_value(exchange: Hdf5Node, name: str) -> float | None:
    """Return the rotation's "start" or "step". Newer TomoScan files omit the prefix."""
    paths = (f"/process/acquisition/rotation/{prefix}{name}" for prefix in ("rotation_", ""))
    return next(filter(None, map(exchange.get_number, paths)), None)


def _read_flat_scale(exchange: Hdf5Node, source: Source) -> None:
    """Read TomoScan's separate flat exposure. The time is stored even if the mode is "Same"."""
    modes = [
        exchange.get_text(f"{group}/different_flat_exposure") for group in (_DETECTOR, _FLAT_FIELDS)
    ]
    if not source.flats or "different" not in modes:
        return
    exposure, *flat_exposures = (
        exchange.get_quantity(path, _SECONDS_PER_UNIT, [])
        for path in (f"{_DETECTOR}/exposure_time", *_FLAT_EXPOSURE_PATHS)
    )
    flat_exposure = next(filter(None, flat_exposures), None)
    if not (exposure and flat_exposure and 1e-6 < exposure / flat_exposure < 1e6):
        source.add_warning(
            "unknown_flat_exposure",
            "different_flat_exposure is set, but exposure_time or flat_exposure_time is invalid. "
            "The flats are not scaled, so the line integrals may have an offset.",
        )
        return
    source.flat_scale = exposure / flat_exposure
    source.add_note(
        "flat_exposure",
        f"The flats are scaled from {flat_exposure:g} s to the projections' {exposure:g} s.",
    )


def _read_simulation(group: Hdf5Node, source: Source) -> None:
    require_known_version(group.item.attrs["format_version"], SIMULATION_VERSION)
    stored_geometry, truth = json.loads(group.item.attrs["geometry"]), group.get("truth")
    source.format += ", simulated"
    source.contains_line_integrals = True
    if vectors := group.get("vectors"):
        vector_values = vectors.open_frames()
        stored_geometry["vectors"] = vector_values.read(np.arange(vector_values.shape[1]))[:, 0]
    else:  # A placeholder, until `open_source` has resolved the angles.
        stored_geometry["angles_deg"] = [0.0]
    source.set_geometry(deserialize_geometry(stored_geometry))
    source.truth = SinogramFrames(truth.open_frames()) if truth else None
    source.has_simulated_defects = "has_defects" in group.item.attrs
    if beam := group.get("open_beam"):
        source.open_beam = beam.open_frames()
        if source.open_beam.shape != (1, *source.projections.shape[1:]):
            raise InputError(
                f"{beam.path} must be one frame of the scan's shape. Simulate the scan again."
            )
    if "opacity" in group.item.attrs:
        source.opacity = validate_positive_number(group.item.attrs["opacity"], "its opacity")


def write_simulated_scan(
    path: PathLike, scan: Scan, policy: OverwritePolicy, has_defects: bool = False
) -> None:
    """Write a simulated scan's line integrals, with its geometry and truth in a custom group."""
    assert scan.truth is not None
    geometry = scan.geometry.to_dict()
    # With a Python file object, a full disk raises one OSError.
    with (
        write_output(path, SUFFIXES, policy) as temporary_path,
        temporary_path.open("wb+") as stream,
        h5py.File(stream, "w") as file,
    ):
        file["implements"] = "exchange:process"
        file["exchange/data"] = (
            scan.stack
            if scan.weights is None
            else np.where(scan.weights.reshape(scan.stack.shape) > 0, scan.stack, np.nan)
        )
        file["exchange/data"].attrs.update(axes="theta:y:x", description="line integrals")
        file["exchange/theta"] = scan.geometry.angles_deg
        file["exchange/theta"].attrs["units"] = "deg"
        group = file.create_group(SIMULATION_GROUP)
        geometry.pop("angles_deg", None)
        if vectors := geometry.pop("vectors", None):
            group["vectors"] = np.array(vectors)[:, None]
        group.attrs.update(format_version=SIMULATION_VERSION, geometry=json.dumps(geometry))
        group["truth"] = scan.truth.reshape(-1, *scan.truth.shape[-2:])
        if has_defects:
            group.attrs["has_defects"] = True
        if scan.open_beam is not None:
            group["open_beam"] = scan.open_beam
        if opacity := scan.settings.get("opacity"):
            group.attrs["opacity"] = opacity
