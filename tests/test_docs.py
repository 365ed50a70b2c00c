"""The manual's Python blocks and the notebooks run as written, with training cut short."""

import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest

import jaxcombat as jc
from jaxcombat.training.plan import learner_from
from tests.training.helpers import TINY

ROOT = Path(__file__).parent.parent


def code_of(path):
    if path.suffix == ".ipynb":
        cells = nbformat.read(path, as_version=4).cells
        return [cell.source for cell in cells if cell.cell_type == "code"]
    return re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL)


MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [path for path in (*MANUAL, *sorted(ROOT.glob("examples/*.ipynb"))) if code_of(path)]


def cut_short(train):
    def shortened(agent, env, **settings):
        loop = ("num_envs", "log_every", "evaluate_every", "evaluation_episodes")
        own = {name: size for name, size in TINY.items() if hasattr(learner_from(agent), name)}
        if not learner_from(agent).__dict__.get("memory_size") and "memory_size" not in settings:
            own.pop("memory_size", None)
        if agent == "ppo":
            own["optimizer"] = "adam"  # which compiles sooner
        cut = own | {name: TINY[name] for name in loop} | {"steps": 320, "progress": False}
        return train(agent, env, **settings | cut)

    return shortened


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(np.full((500, 6), 1e-3), columns=jc.Aircraft._fields).to_csv("deviations.csv")
    monkeypatch.setattr(jc, "train", cut_short(jc.train))
    names = {"__name__": __name__}
    for block in code_of(page):
        exec(block, names)
    plt.close("all")
    assert names["jc"] is jc


@pytest.mark.parametrize("page", MANUAL, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_names_all_that_is_public():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    modules = jc, jc.agents, jc.rewards, jc.viz
    names = [name for module in modules for name in module.__all__] + dir(jc.adapters)
    assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []
