"""`tomo-scmd simulate`, and the options that `compare` shares with it."""

from pathlib import Path
from typing import Annotated

import typer

from tomo_scmd.cli import console
from tomo_scmd.cli.options import OverwriteOption
from tomo_scmd.geometry import MAX_VIEWS, create_uniform_geometry

PHANTOM_HELP = "A built-in phantom (`tomo-scmd info` lists them), or an image file."
ColumnsOption = Annotated[
    int,
    typer.Option("--columns", "--size", help="The width of the detector and the image, in pixels."),
]
ViewsOption = Annotated[
    int, typer.Option(min=1, max=MAX_VIEWS, help="The number of views, evenly spaced over the arc.")
]
ArcOption = Annotated[
    float | None,
    typer.Option(
        help="The angular range in degrees. Default: 180, or 360 for fan beam.", show_default=False
    ),
]
SourceToAxisOption = Annotated[
    float | None, typer.Option(help="The source-to-axis distance, for a fan or cone beam.")
]
SourceToDetectorOption = Annotated[
    float | None, typer.Option(help="The source-to-detector distance, for a fan or cone beam.")
]
DefectsOption = Annotated[
    str | None,
    typer.Option(
        help="Any of rings, beam-hardening, metal and jitter, each with an optional size: "
        "rings,metal=3."
    ),
]


def run_simulate(
    output: Annotated[Path, typer.Option("--output", "-o", help="An HDF5 file (.h5).")],
    phantom: Annotated[str, typer.Argument(help=PHANTOM_HELP)] = "shepp-logan",
    columns: ColumnsOption = 256,
    views: ViewsOption = 180,
    arc: ArcOption = None,
    rows: Annotated[int | None, typer.Option(help="Detector rows, for a stack.")] = None,
    center: Annotated[
        float | None, typer.Option(help="The detector column of the rotation axis.")
    ] = None,
    pixel_size: Annotated[float, typer.Option(help="The detector's pixel pitch.")] = 1.0,
    source_to_axis: SourceToAxisOption = None,
    source_to_detector: SourceToDetectorOption = None,
    cone: Annotated[
        bool, typer.Option("--cone", help="Use a cone beam instead of a fan beam for each row.")
    ] = False,
    helical_pitch: Annotated[
        float, typer.Option(help="The travel along the axis per turn. Set --arc to several turns.")
    ] = 0,
    laminography_deg: Annotated[
        float, typer.Option(min=-85, max=85, help="The axis's inclination from upright.")
    ] = 0,
    noise: Annotated[
        float, typer.Option(help="Gaussian noise: 0.02 is 2% of the data's norm.")
    ] = 0,
    photons: Annotated[
        float | None, typer.Option(help="Poisson noise: the open-beam count.")
    ] = None,
    blur: Annotated[float, typer.Option(help="The detector's blur, in pixels.")] = 0,
    defects: DefectsOption = None,
    seed: Annotated[int, typer.Option(help="The seed of the noise and the random phantoms.")] = 0,
    overwrite: OverwriteOption = False,
) -> None:
    from tomo_scmd.io.readers import data_exchange
    from tomo_scmd.io.writers.output import check_output
    from tomo_scmd.io.writers.overwrite import OverwritePolicy
    from tomo_scmd.simulation.defects import Defects
    from tomo_scmd.simulation.simulate import simulate

    policy = OverwritePolicy("simulated scan", overwrite)
    check_output(output, data_exchange.SUFFIXES, policy)
    geometry = create_uniform_geometry(
        columns,
        views,
        360 if arc is None and (helical_pitch or laminography_deg) else arc,
        source_to_axis,
        source_to_detector,
        pixel_size,
        center,
        cone_rows=(rows or columns)
        if cone or (source_to_axis and (helical_pitch or laminography_deg))
        else None,
    )
    if helical_pitch or laminography_deg:
        vectors = geometry.to_vectors(rows or columns)
        geometry = vectors.with_laminography(laminography_deg).with_helical_pitch(helical_pitch)
    with console.show_progress_bar("Simulating"):
        scan = simulate(
            phantom,
            geometry,
            noise=noise,
            photons=photons,
            blur=blur,
            defects=defects,
            rows=rows,
            seed=seed,
        )
        data_exchange.write_simulated_scan(output, scan, policy, bool(Defects.from_spec(defects)))
    console.stdout.print(f"Wrote {output}: {views} views of {scan.rows} × {columns} pixels")
