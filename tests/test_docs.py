"""The manual's links lead somewhere, its examples are valid, and it is current and short."""

import re
import runpy
import shlex
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import typer
from markdown_it import MarkdownIt

from dicom_node.cli import app
from dicom_node.config.loading import load_settings

ROOT = Path(__file__).parents[1]
MAX_WORDS = 22_000  # so that it can be read in about an hour
PAGES = {
    path: MarkdownIt("commonmark").enable("table").parse(path.read_text())
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


def blocks(language):
    return [
        pytest.param(token.content, id=f"{page.name}:{token.map[0] + 1}")
        for page, tokens in PAGES.items()
        for token in tokens
        if token.type == "fence" and token.info == language
    ]


def spans(page):
    return [span for token in PAGES[page] for span in token.children or []]


def links(page):
    """The relative ones, as a file and an anchor."""
    for span in spans(page):
        target = span.attrs.get("href") or span.attrs.get("src")
        if target and not (url := urlsplit(target)).scheme:
            yield (page.parent / url.path).resolve() if url.path else page, url.fragment


def anchors(page):
    tokens = PAGES[page]
    titles = (tokens[at + 1].content for at, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {file for file, _ in links(readme)} == {readme}


@pytest.mark.parametrize("text", blocks("yaml"))
def test_every_configuration_loads_as_it_is_written(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    load_settings(tmp_path / "config.yaml")


def test_every_command_and_option_exists():
    root = typer.main.get_command(app)
    typed = [
        (page.name, call)
        for page in PAGES
        for token in [*PAGES[page], *spans(page)]
        if token.type == "code_inline" or (token.type == "fence" and token.info == "sh")
        for call in re.findall(
            r"(?:^|\$\(|&& |bin/)pancreas-node ([^#&;)\n]+)", token.content, re.MULTILINE
        )
    ]
    assert typed
    for page, call in typed:
        command, words = root, shlex.split(call)
        while hasattr(command, "commands") and words and not words[0].startswith("-"):
            assert words[0] in command.commands, f"{page}: {call}"
            command = command.commands[words.pop(0)]
        known = {name for p in command.params for name in p.opts + p.secondary_opts} | {"--help"}
        assert {word for word in words if word.startswith("--")} <= known, f"{page}: {call}"


def test_every_source_file_and_folder_that_is_named_exists():
    named = {
        span.content
        for page in PAGES
        for span in spans(page)
        if span.type == "code_inline"
        and re.fullmatch(r"(dicom_node|pipelines|storage|tests|benchmarks)/[a-z_./]*", span.content)
    }
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_every_page_that_the_source_points_to_exists():
    files = [ROOT / "config.yaml", *ROOT.glob("deploy/*")]
    for folder in ("dicom_node", "pipelines", "storage", "benchmarks", "tests"):
        files += ROOT.glob(f"{folder}/**/*.py")
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named and [page for page in named if ROOT / page not in PAGES] == []


def test_the_reference_is_as_the_code_writes_it():
    generator = runpy.run_path(str(ROOT / "docs" / "generate.py"))
    assert generator["PAGE"].read_text() == generator["reference"](), "run `make docs`"


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in PAGES) < MAX_WORDS
