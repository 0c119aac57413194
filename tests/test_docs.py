"""The manual's examples run, its links resolve, and its reference matches the code."""

import inspect
import operator
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

import tomo_scmd as tomo
from tomo_scmd.cli.main import app
from tomo_scmd.recipe import LOAD_SETTINGS

ROOT = Path(__file__).parents[1]
PAGE_TEXTS = {
    page: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
EXAMPLE_PAGES = sorted(
    page for page, text in PAGE_TEXTS.items() if re.search("```(sh|python)\n", text)
)
COMMANDS = typer.main.get_command(app).commands


def get_page_text(name):
    return PAGE_TEXTS[ROOT / "docs" / name]


def parse_table_rows(text):
    """Return the cells of the table rows that start with a code span."""
    return [line[2:-1].split("|") for line in text.splitlines() if line.startswith("| `")]


def find_code_spans(text):
    return re.findall("`([^`]+)`", text)


def find_links(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", PAGE_TEXTS[page]):
        name, _, anchor = target.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


@pytest.mark.parametrize("page", EXAMPLE_PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    """Run a page's shell commands, and then its Python blocks, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(\w+)\n(.*?)```", PAGE_TEXTS[page], re.DOTALL)
    lines = [line for language, block in blocks if language == "sh" for line in block.splitlines()]
    for program, *arguments in (shlex.split(line, comments=True) for line in lines):
        if program == "tomo-scmd" and arguments[0] != "app":
            assert not app(arguments, standalone_mode=False)
    script = tmp_path / "examples.py"
    script.write_text(
        "\n".join(block for language, block in blocks if language == "python"), "utf-8"
    )
    runpy.run_path(str(script))


def test_links_resolve():
    def list_anchors(page):
        headings = re.findall("^#+ (.*)", PAGE_TEXTS[page].lower(), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]

    broken_links = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGE_TEXTS
        for target, anchor in find_links(page)
        if not target.exists() or (anchor and anchor not in list_anchors(target))
    ]
    assert broken_links == []


def test_readme_lists_every_page():
    listed = {target for target, _ in find_links(ROOT / "README.md")}
    assert {page.resolve() for page in ROOT.glob("docs/*.md")} <= listed


def test_every_setting_is_listed_once_with_its_default_and_choices():
    listed = [
        (name, row)
        for row in parse_table_rows(get_page_text("settings.md"))
        for name in find_code_spans(row[0])
    ]
    assert sorted(name for name, _ in listed) == sorted(tomo.Recipe.model_fields)
    for name, (_, default, allowed_values, *_) in listed:
        value = tomo.Recipe.model_fields[name].default
        assert find_code_spans(default) == [
            f"{value:g}" if isinstance(value, float) else str(value)
        ], name
        choices = set(tomo.Recipe.get_choices(name)) - {"true", "false"}
        assert choices <= set(find_code_spans(default + allowed_values)), name


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_listed(name):
    section = get_page_text("cli.md").partition(f"## `{name}`\n")[2].partition("\n## ")[0]
    assert section
    listed = {option for row in parse_table_rows(section) for option in find_code_spans(row[0])}
    for phrase, settings in ("all the", tomo.Recipe.model_fields), ("[the", LOAD_SETTINGS):
        if f"{phrase} settings" in section:
            listed |= {f"--{setting.replace('_', '-')}" for setting in settings}
    options = {option for parameter in COMMANDS[name].params for option in parameter.opts}
    assert listed == {option for option in options if option.startswith("-")}


def test_pages_mention_only_existing_options():
    options = {
        opt
        for command in COMMANDS.values()
        for parameter in command.params
        for opt in parameter.opts
    }
    external_options = {"--help", "--version", "--no-deps", "--cpus"}
    external_options |= {"--timeout", "--total-timeout", "--emulate-gpu"}  # Of benchmarks.gpu.
    for page, text in PAGE_TEXTS.items():
        assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text)) <= options | external_options, (
            page.name
        )


def test_every_public_name_is_listed_with_its_signature():
    entries = [
        entry
        for row in parse_table_rows(get_page_text("api.md"))
        for entry in find_code_spans(row[0])
    ]
    assert {re.split("[.(]", entry)[0] for entry in entries} == set(tomo.__all__)
    for entry in (entry for entry in entries if "(" in entry):
        name = entry.partition("(")[0]
        parameters = inspect.signature(operator.attrgetter(name)(tomo)).parameters.values()
        unannotated = [
            parameter.replace(annotation=parameter.empty)
            for parameter in parameters
            if parameter.name != "self"
        ]
        assert entry == f"{name}{inspect.Signature(unannotated)}"


def test_every_extra_is_listed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    listed = {
        extra
        for row in parse_table_rows(get_page_text("install.md"))
        for extra in find_code_spans(row[0])
    }
    assert set(project["optional-dependencies"]) <= listed


def test_architecture_lists_every_layer_and_only_existing_files():
    package, text = ROOT / "tomo_scmd", get_page_text("architecture.md")
    layers = {path.parent.name + "/" for path in package.glob("*/__init__.py")}
    layers |= {path.stem for path in package.glob("[!_]*.py")}
    assert {
        name
        for row in parse_table_rows(text)
        for name in find_code_spans(row[0])
        if " " not in name
    } == layers
    files = re.findall(r"`(\w+/[\w/]+(?:\.py|/))`", text)
    assert [name for name in files if not (package / name).exists()] == []
