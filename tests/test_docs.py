"""The manual's Python blocks run as written, with training cut short."""

import re
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import jaxcombat as jc
from tests.training.helpers import TINY

ROOT = Path(__file__).parent.parent
PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("simulator", "extending", "training", "uncertainty", "dqn")),
]


@pytest.mark.parametrize("page", PAGES)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(np.full((500, 6), 1e-3), columns=jc.Aircraft._fields).to_csv("deviations.csv")
    train, cut = jc.train, TINY | {"steps": 160, "progress": False}
    del cut["window"], cut["memory_size"]  # which only TD3 has
    monkeypatch.setattr(jc, "train", lambda *given, **settings: train(*given, **settings | cut))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    names = {"__name__": __name__}
    exec("\n".join(blocks), names)
    assert isinstance(names["env"], jc.Env)
