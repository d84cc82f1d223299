"""The docs' commands parse and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from tx.cli.commands import COMMANDS
from tx.cli.flags import parse
from tx.cli.main import _with_plugins
from tx.config import SETTINGS, parse_settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands(page):
    for block in re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        for name, value in re.findall(r"^(\w+)=(\S+)$", block, re.MULTILINE):
            block = block.replace(f"${name}", value)
        for line in block.replace("\\\n", " ").splitlines():
            if found := re.search(r"(?:^|\| )tx (.*?)(?: [|>] .*)?$", line):
                yield shlex.split(found[1], comments=True)


def test_every_command_parses(registry, monkeypatch):
    monkeypatch.chdir(ROOT)
    lines = [line for page in PAGES for line in commands(page)]
    assert {name for name, *_ in lines} == set(COMMANDS)
    for name, *arguments in lines:
        values = parse(_with_plugins(COMMANDS[name], arguments), arguments)
        parse_settings({flag: value for flag, value in values.items() if flag in SETTINGS})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        assert (target := page.parent / (file or page.name)).exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
