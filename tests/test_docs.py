import re
from dataclasses import fields
from pathlib import Path

import pytest

import tenon.extend
from tenon.settings import ALGORITHMS

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def test_every_public_name_and_setting_is_documented():
    text = "".join(PAGES.values())
    settings = {each.name for kind in ALGORITHMS.values() for each in fields(kind)}
    assert [
        name
        for name in [*tenon.__all__, *(f"extend.{x}" for x in tenon.extend.__all__), *settings]
        if not re.search(f"`{name}[`(]|{name}\\(", text)
    ] == []


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", PAGES[page])
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_example_of_a_jax_environment_learns():
    (code,) = re.findall(r"```python\n(.*?)```", PAGES[ROOT / "docs/jax-environments.md"], re.S)
    exec(code, names := {"__name__": "__main__"})
    # Standing still gets -10.
    assert names["agent"].evaluate(50).mean > -2
