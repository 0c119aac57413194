"""`tomo-scmd compare`"""

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from tomo_scmd.cli import console
from tomo_scmd.cli.options import OverwriteOption, add_setting_options, parse_setting_options
from tomo_scmd.cli.simulate import (
    PHANTOM_HELP,
    ArcOption,
    ColumnsOption,
    DefectsOption,
    SourceToAxisOption,
    SourceToDetectorOption,
)
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import MAX_VIEWS, create_uniform_geometry
from tomo_scmd.recipe import LOAD_SETTINGS, split_settings
from tomo_scmd.validation import validate_integer

_SHARED_SETTINGS = ("regularizer", "strength", "passes", "mirror", "step_size", "backend", "device")
_PHANTOM_OPTIONS = ("phantom", "columns", "arc", "defects")
_FILE_OPTIONS = [name for name in LOAD_SETTINGS if not name.startswith(("source_to", "views"))]
_PAPER_PRESET_OPTIONS = ("preset", "noise", "seeds", "step_size", "output", "overwrite")


class Preset(StrEnum):
    PAPER = "paper"


@add_setting_options((*_SHARED_SETTINGS, *_FILE_OPTIONS))
def run_compare(
    context: typer.Context,
    file: Annotated[Path | None, typer.Argument(help="A scan. Default: a simulated scan.")] = None,
    output: Annotated[
        list[Path] | None,
        typer.Option(
            "--output", "-o", help="A CSV, JSON, PNG or PDF file, or a directory. Repeatable."
        ),
    ] = None,
    preset: Annotated[
        Preset | None,
        typer.Option(
            case_sensitive=False,
            help="paper: the output rules on 11,520 rays, with 5% noise and 10 seeds.",
        ),
    ] = None,
    methods: Annotated[
        str, typer.Option(help="Comma-separated. Each can have settings: scmd:strength=2.")
    ] = "fbp,sirt,cgls,fista,scmd,scmd:refine=true",
    noise: Annotated[
        str | None,
        typer.Option(help="Noise levels to add, such as 0.01,0.05. Default: 0.02 for a phantom."),
    ] = None,
    photons: Annotated[
        str | None, typer.Option(help="Poisson noise instead: open-beam counts, such as 1e3,1e4.")
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(help="The number of noise seeds. Default: 1.")
    ] = None,
    phantom: Annotated[str, typer.Option(help=PHANTOM_HELP)] = "shepp-logan",
    columns: ColumnsOption = 256,
    views: Annotated[
        str | None,
        typer.Option(
            help="A phantom's view count, by default 180; or a file's views, such as ::4."
        ),
    ] = None,
    arc: ArcOption = None,
    defects: DefectsOption = None,
    source_to_axis: SourceToAxisOption = None,
    source_to_detector: SourceToDetectorOption = None,
    overwrite: OverwriteOption = False,
    **settings: Any,
) -> None:
    from tomo_scmd.evaluation.compare import compare
    from tomo_scmd.evaluation.comparison import resolve_output_files
    from tomo_scmd.evaluation.paper import paper_experiment
    from tomo_scmd.loading.load import load
    from tomo_scmd.simulation.simulate import simulate

    if preset:
        other_names = [name for name in context.params if name not in _PAPER_PRESET_OPTIONS]
        _reject_options(context, other_names, f"--preset {preset}")
    elif file:
        _reject_options(context, _PHANTOM_OPTIONS, "a scan from a file")
        if views and views.isdecimal():
            raise InputError(
                "A count of views does not apply to a scan from a file. Select its views, as in "
                f"--views 0:{views} or --views ::4."
            )
    else:
        _reject_options(context, _FILE_OPTIONS, "a phantom")
    options = parse_setting_options(settings)
    noise_options = {"noise": noise, "photons": photons, "seeds": seeds}
    options |= {name: value for name, value in noise_options.items() if value is not None}
    output_paths = resolve_output_files(output or [], overwrite, [file] if file else [])
    with console.show_progress_bar("Comparing") as update_progress:
        if preset:
            comparison = paper_experiment(progress=update_progress, **options)
        elif file:
            load_settings, other_options = split_settings(options)
            load_settings |= {
                "source_to_axis": source_to_axis,
                "source_to_detector": source_to_detector,
                "views": views,
            }
            comparison = compare(
                load(file, **load_settings), methods, progress=update_progress, **other_options
            )
        else:
            view_count = _parse_view_count("180" if views is None else views)
            scan = simulate(
                phantom,
                create_uniform_geometry(
                    columns, view_count, arc, source_to_axis, source_to_detector
                ),
            )
            if photons is None:
                options.setdefault("noise", 0.02)
            comparison = compare(
                scan, methods, defects=defects, progress=update_progress, **options
            )
    console.print_comparison(comparison.table, comparison.noise_model)
    for path in dict.fromkeys(output_paths):
        comparison.save(path, overwrite=overwrite)
        console.stdout.print(f"Wrote {path}")


def _parse_view_count(text: str) -> int:
    is_number = text.isdecimal() and len(text) < 20
    return validate_integer(int(text) if is_number else text, "views", 1, MAX_VIEWS)


def _reject_options(context: typer.Context, names: Iterable[str], subject: str) -> None:
    """Raise `InputError` if any of the options `names` was given on the command line."""
    for name in names:
        source = context.get_parameter_source(name)
        if source and source.name == "COMMANDLINE":
            raise InputError(f"{name.replace('_', '-')} does not apply to {subject}. Omit it.")
