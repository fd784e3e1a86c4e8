import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tenon.extend
from examples import building_log, reactor
from tenon import cli
from tenon.cli.main import main
from tenon.settings import ALGORITHMS
from tenon.settings.declaring import declared_in
from tests.support import quick_only

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
SLOW_PAGES = [
    f"{name}.md"
    for name in (
        "budgets",
        "building",
        "changing-tasks",
        "exploration",
        "limits",
        "logs",
        "logs-tutorial",
        "models",
        "multi-agent",
        "own-algorithms",
        "process-control",
        "spaces",
    )
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.S)


def commands(text):
    """Each line that runs Tenon, as its arguments."""
    lines = text.splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("tenon ")]


def pages_with(language, slow=()):
    pages = {page.name: page for page in sorted(PAGES) if blocks(page, language)}
    return pytest.mark.parametrize("page", quick_only(pages, *pages.keys() - slow))


def save_the_tank(monkeypatch):
    Path("tank.py").write_text(blocks(ROOT / "docs/first-lesson.md", "python")[0])
    monkeypatch.syspath_prepend(Path.cwd())


def test_the_site_builds_with_every_public_name_and_setting():
    subprocess.run(
        [sys.executable, "-m", "sphinx", "-qWb", "text", ROOT / "docs", "site"], check=True
    )
    reference = Path("site/reference.txt").read_text("utf-8")
    names = [*tenon.__all__, *(f"extend.{name}" for name in tenon.extend.__all__)]
    methods = [name for name in vars(tenon.Agent) if not name.startswith("_")]
    settings = {each.name for kind in ALGORITHMS.values() for each in declared_in(kind)}
    assert [name for name in names if f"tenon.{name}" not in reference] == []
    assert [x for x in methods if not re.search(rf"^   (property )?{x}\b", reference, re.M)] == []
    assert [name for name in settings if f'"{name}=' not in reference] == []
    assert [x for x in settings if not re.search(f"`{x}[`=]|{x}=", "".join(PAGES.values()))] == []


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def anchors(target):
        headings = re.findall(r"^#+ (.*)", PAGES[target.resolve()], re.M)
        return [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]

    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        assert (target := page.parent / (name or page.name)).exists()
        assert not anchor or anchor in anchors(target)
    assert page.name in ("README.md", "index.md") or f"{page.name})" in PAGES[ROOT / "README.md"]


@pages_with("sh")
def test_commands_are_well_formed(page):
    for name, *arguments in commands("".join(blocks(page, "sh"))):
        assert getattr(cli, name).parser().read(arguments)


@pytest.mark.filterwarnings("default::tenon.TenonWarning")
@pages_with("python", slow=SLOW_PAGES)
def test_examples_run(page, monkeypatch):
    """With one iteration for each training. The README's and the tutorial's commands run too."""
    learn, evaluate = tenon.Agent.learn, tenon.Agent.evaluate
    monkeypatch.setattr(tenon.Agent, "learn", lambda agent, steps, **more: learn(agent, 1, **more))
    monkeypatch.setattr(
        tenon.Agent, "evaluate", lambda x, episodes=2, **more: evaluate(x, 2, **more)
    )
    if page.name == "first-lesson.md":
        save_the_tank(monkeypatch)
    runs_commands = page.name in (
        "README.md",
        "building.md",
        "first-lesson.md",
        "logs.md",
        "logs-tutorial.md",
    )
    if runs_commands:
        shutil.copytree(ROOT / "examples", "examples")
    if page.name == "logs-tutorial.md":
        reactor.write("plant.csv", days=4)
    if page.name == "logs.md":
        building_log.write("building.csv", episodes=8)
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", PAGES[page], re.S):
        if language == "python":
            exec(code, {"__name__": "__main__"})
        for arguments in commands(code) if language == "sh" and runs_commands else ():
            assert main(arguments) == 0


@pytest.mark.slow
def test_the_example_of_a_jax_environment_learns():
    (code,) = blocks(ROOT / "docs/jax-environments.md", "python")
    exec(code, names := {"__name__": "__main__"})
    # Standing still gets -10.
    assert names["agent"].evaluate(50).mean > -2


@pytest.mark.slow
def test_the_first_lessons_agent_beats_its_rule(monkeypatch):
    save_the_tank(monkeypatch)
    exec(blocks(ROOT / "docs/first-lesson.md", "python")[1], names := {})
    assert names["agent"].evaluate(20, seed=1).mean > names["rule"].evaluate(20, seed=1).mean + 3
