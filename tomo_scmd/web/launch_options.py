"""The options that the app's script receives on its command line."""

import argparse
from pathlib import Path
from typing import NamedTuple

DEFAULT_OUTPUT_DIRECTORY = Path("volumes")


class LaunchOptions(NamedTuple):
    """Absolute paths: of the scans that the app may read, and of the volumes that it writes."""

    data_directory: Path | None
    output_directory: Path


def parse_launch_options() -> LaunchOptions:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--output", type=Path, default=DEFAULT_OUTPUT_DIRECTORY)
    options = parser.parse_known_args()[0]
    return LaunchOptions(options.data and options.data.absolute(), options.output.absolute())
