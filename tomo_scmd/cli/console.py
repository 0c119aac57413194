"""Console output. Results go to standard output; progress and errors to standard error."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from tomo_scmd.cli.escaping import escape_control_characters


class _EscapingConsole(Console):
    """Escapes the control characters of every string that it prints."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(escape_control_characters(text), **options)


# File names and labels come from users, so no text is interpreted as markup.
_PLAIN_TEXT_OPTIONS: dict[str, Any] = {
    "markup": False,
    "emoji": False,
    "highlight": False,
    "soft_wrap": True,
}
stdout = _EscapingConsole(**_PLAIN_TEXT_OPTIONS)
stderr = _EscapingConsole(stderr=True, **_PLAIN_TEXT_OPTIONS)

_METRIC_FORMATS = {
    "error": ".3f",
    "psnr": ".1f",
    "ssim": ".3f",
    "objective": ".4g",
    "sparsity": ".2f",
    "seconds": ".2f",
    "passes": ".3g",
}


def print_error(error: object) -> None:
    stderr.print(f"Error: {error}", style="red")


def print_labeled_lines(lines: Iterable[tuple[str, str]]) -> None:
    for label, text in lines:
        # Only a text that starts with a newline is a multiline block, such as a recipe.
        first_line, *block = text.split("\n") if text.startswith("\n") else [text]
        stdout.print(f"{label:<11} {first_line}", *block, sep="\n")


def print_comparison(rows: list[dict[str, Any]], noise_model: str) -> None:
    """Print each metric's mean, with its standard deviation if there are several seeds."""
    formats = {name: spec for name, spec in _METRIC_FORMATS.items() if rows[0][name] is not None}
    table_rows = []
    for row in rows:
        cells = [
            f"{row[name]:{spec}}" + (f" ± {row[f'{name}_std']:.1g}" if row[f"{name}_std"] else "")
            for name, spec in formats.items()
        ]
        noise_level = "" if row[noise_model] is None else f"{row[noise_model]:g}"
        table_rows.append([row["method"], noise_level, *cells])
    print_table(["method", noise_model, *formats], table_rows)


def print_table(headers: list[str], rows: list[list[str]]) -> None:
    table = Table(*headers, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    # Rich would truncate numbers to fit the terminal; at this width, the terminal wraps instead.
    wide_console = Console(width=4000, **_PLAIN_TEXT_OPTIONS)
    with wide_console.capture() as captured:
        wide_console.print(table)
    wide_console.file.write("".join(line.rstrip() + "\n" for line in captured.get().splitlines()))


@contextlib.contextmanager
def show_progress_bar(text: str) -> Iterator[Callable[..., None]]:
    """Show a progress bar if stderr is a terminal. Yield a function that updates it."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=stderr, transient=True, disable=not stderr.is_terminal
    ) as progress:
        task = progress.add_task(escape_control_characters(text), total=None)

        def update_progress(done: int, total: int | None, text: str | None = None) -> None:
            progress.update(
                task,
                completed=done,
                total=total,
                description=text and escape_control_characters(text),
            )

        yield update_progress
