import matplotlib
import matplotlib.pyplot as plt
import pytest

from tests.helpers import FIGHTS, standard_rollout

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def episode():
    """A win, which is the second episode of its fight."""
    fights = standard_rollout()
    return fights.episode(next(i for i in range(FIGHTS) if fights.done[:, i].sum() > 1), 1)
