from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import jaxcombat as jc
from tests.viz.helpers import NAMES, SHOWN, curves, shown_text

OF_SET_LENGTH = SimpleNamespace(schedule=SimpleNamespace(stop_early=False))


def run(*win_rates, seconds=1.0):
    """Two rows for each evaluation, as in training."""
    rows = [
        {"steps": 100 * row, "seconds": seconds * row, "episodes": 7}
        | {"return": None if row == 1 else row, "opponent_return": -row, "losses": {"critic": 0.5}}
        for row in range(1, 2 * len(win_rates) + 1)
    ]
    for row, win_rate in zip(rows[1::2], win_rates, strict=True):
        row["evaluation"] = {"win_rate": win_rate}
    return jc.Run(plan=OF_SET_LENGTH, policy=None, metrics=rows, steps=100 * len(rows))


@pytest.mark.parametrize("seeds", [2, 3, 5, 12])
def test_the_line_is_scipy_s_and_the_band_holds_the_truth_19_times_in_20(seeds):
    rates = np.random.default_rng(0).normal(0.5, 0.1, (seeds, 2000))
    axes = jc.viz.learning_curves([run(*seed) for seed in rates])
    steps, middle = curves(axes)[f"{seeds} seeds"]
    np.testing.assert_allclose(middle, stats.trim_mean(rates, 0.25))
    x, y = axes.collections[0].get_paths()[0].vertices.T
    covered = [y[x == step].min() < 0.5 < y[x == step].max() for step in steps]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)


def test_a_run_that_stopped_is_marked_and_then_left_out():
    axes = jc.viz.learning_curves({"a": [run(0.2, 0.4), run(0.6), run()], "b": run()})
    line, cross, nothing = axes.lines
    np.testing.assert_allclose(line.get_xydata(), [[200, 0.4], [400, 0.4]])
    assert (cross.get_marker(), cross.get_xydata().tolist()) == ("x", [[200, 0.6]])
    assert (line.get_label(), nothing.get_label()) == ("a (2 of 3 seeds)", "b (0 of 1 seed)")


def test_a_sweep_has_a_curve_for_each_group():
    sweep = jc.Runs((run(0.1), run(0.3), run(0.9)), ("slow", "slow", "fast"), {})
    drawn = curves(jc.viz.learning_curves({"td3": sweep, "dqn": run(0.5)}))
    values = {label: curve[1, 0] for label, curve in drawn.items()}
    assert values == {"td3, slow (2 seeds)": 0.2, "td3, fast (1 seed)": 0.9, "dqn (1 seed)": 0.5}


def test_other_metrics_and_x_axes():
    runs = [run(0, 0), run(0, 0, seconds=3.0)]
    drawn = curves(jc.viz.learning_curves(runs, metric=["return", "opponent_return"], x="episodes"))
    assert drawn["return (2 seeds)"].tolist() == [[14, 21, 28], [2, 3, 4]]
    assert drawn["opponent_return (2 seeds)"].tolist() == [[7, 14, 21, 28], [-1, -2, -3, -4]]
    drawn = curves(jc.viz.learning_curves(runs, metric="losses.critic", x="seconds"))
    assert drawn["2 seeds"].tolist() == [[2, 4, 6, 8], [0.5] * 4]


def test_labels_stay_plain_text():
    axes = jc.viz.learning_curves(dict.fromkeys(NAMES, run(0.5)))
    assert {f"{name} (1 seed)" for name in SHOWN} <= set(shown_text(axes))


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"Choose from: episodes, evaluation.win_rate"):
        jc.viz.learning_curves(run(0.5), metric="win_rate")
    with pytest.raises(ValueError, match="Unknown x axis"):
        jc.viz.learning_curves(run(0.5), x="days")
    with pytest.raises(ValueError, match="nothing to draw"):
        jc.viz.learning_curves([])
    with pytest.raises(TypeError, match="train returns"):
        jc.viz.learning_curves(run(0.5).metrics[:1])
