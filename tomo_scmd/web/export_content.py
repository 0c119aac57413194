"""The content of the export panel: files as bytes, and code that reproduces a result."""

import shlex
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tomo_scmd.io.writers.registry import DEFAULT_SUFFIXES
from tomo_scmd.reconstruction.voxel_arrays import get_image_paths


def save_to_bytes(save: Callable[[Path], object], suffix: str, stem: str = "file") -> bytes:
    """Call `save` with a temporary path and return the file's bytes, or several as a ZIP."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "content", stem + suffix)
        save(path)
        if path.is_dir() or len(list(path.parent.iterdir())) > 1:
            path = Path(shutil.make_archive(str(path.parent), "zip", path.parent))
        return path.read_bytes()


def format_command(subcommand: str, *paths: str, **options: Any) -> str:
    """Return a `tomo-scmd` command line, quoted for a POSIX shell.

    A path that starts with "-" gets the prefix "./", so that it is not parsed as an option.
    """
    arguments = [
        "tomo-scmd",
        subcommand,
        *(f"./{path}" if path.startswith("-") else path for path in paths),
    ]
    for option, value in options.items():
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        flag = "--" + option.replace("_", "-")
        if option == "overwrite":
            arguments.append(flag)
        else:
            arguments += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return shlex.join(arguments)


def format_call(function_name: str, *expressions: object, **keywords: object) -> str:
    """Return source code that calls `tomo.<function_name>`.

    `expressions` are inserted as source code, and the values of `keywords` through `repr`.
    """
    arguments = [*map(str, expressions), *(f"{name}={value!r}" for name, value in keywords.items())]
    return f"tomo.{function_name}({', '.join(arguments)})"


def format_script(*lines: str) -> str:
    return "\n".join(["import tomo_scmd as tomo", "", *lines])


def format_comparison_output(directory: str) -> list[str]:
    """Return the lines that save and print the variable `comparison`."""
    return [
        f"comparison.save({directory!r}, overwrite=True)",
        "for row in comparison.table:",
        "    level = row[comparison.noise_model]",
        """    print(f"{row['method']:<30} {level:<8g} {row['psnr']:5.1f} dB")""",
    ]


def generate_reconstruction_code(
    path: str,
    settings: dict[str, Any],
    file_settings: dict[str, Any],
    *,
    in_slabs: bool,
    working_directory: Path | None,
) -> tuple[str, str]:
    """Return the shell command and the Python script that write the same file as the app.

    Args:
        path: The scan.
        settings: The settings of the image.
        file_settings: `format`, `bits`, and optionally `value_range`.
        in_slabs: Whether the script must not hold the volume in memory.
        working_directory: Image files in it are named relative to it.
    """
    settings = settings | {
        name: str(image_path.relative_to(working_directory))
        for name, image_path in get_image_paths(settings).items()
        if working_directory and image_path.is_relative_to(working_directory)
    }
    suffix = DEFAULT_SUFFIXES[file_settings["format"]]
    defaults = {"bits": 32} | ({"format": file_settings["format"]} if suffix else {})
    writing = {k: v for k, v in file_settings.items() if defaults.get(k) != v} | {"overwrite": True}
    # To the command, a name without a suffix is a directory for the results of several scans.
    command = format_command(
        "reconstruct", path, **settings, output="image" + (suffix or "s"), **writing
    )
    output = "image" + suffix
    if in_slabs:
        call = format_call("reconstruct", repr(path), **settings, output=output, **writing)
        return command, format_script(f"result = {call}")
    arguments = ", ".join([repr(output), *(f"{name}={value!r}" for name, value in writing.items())])
    return command, format_script(
        f"result = {format_call('reconstruct', repr(path), **settings)}",
        f"result.save({arguments})",
    )
