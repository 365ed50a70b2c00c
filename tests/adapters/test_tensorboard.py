import shutil

import pytest
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from jaxcombat.adapters import TensorBoard
from tests.training.helpers import train


def read(folder):
    events = EventAccumulator(str(folder)).Reload()
    tags = events.Tags()["scalars"]
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in tags}


def test_a_runs_metrics_are_read_back(tmp_path):
    run = train(callback=TensorBoard(tmp_path))
    curves = read(tmp_path)
    assert curves["updates"] == [(row["steps"], row["updates"]) for row in run.metrics]
    last = run.metrics[-1]
    for name, loss in last["losses"].items():
        assert curves[f"losses/{name}"][-1] == (last["steps"], pytest.approx(loss))


def test_members_get_a_folder_each_and_gaps_stay_gaps(tmp_path):
    log, pool = TensorBoard(tmp_path / "new"), {"<a>, $b": {"share": 0.25, "win_rate": None}}
    log({"steps": 10, "member": 0, "return": None, "pool": pool})
    log({"steps": 10, "member": 1, "return": -2.0})
    log({"steps": 2**33, "member": 0, "return": 1.5})
    assert read(tmp_path / "new/member_0") == {
        "pool/<a>, $b/share": [(10, 0.25)],
        "return": [(2**33, 1.5)],
    }
    assert read(tmp_path / "new/member_1") == {"return": [(10, -2.0)]}


@pytest.mark.parametrize("seed", [0, [0, 1]])
def test_after_a_kill_each_step_is_read_once(tmp_path, seed):
    """A kill leaves a checkpoint that is behind the log, whose last record may be torn."""
    logs, lost = tmp_path / "logs", tmp_path / "lost"
    train(seed=seed, steps=320, out=tmp_path / "run", callback=TensorBoard(logs))
    shutil.copytree(tmp_path / "run", lost)
    train(seed=seed, steps=800, out=lost, callback=TensorBoard(logs))
    torn = max(logs.rglob("events.*"))
    torn.write_bytes(torn.read_bytes()[:-5])
    result = train(seed=seed, out=tmp_path / "run", callback=TensorBoard(logs))
    runs = {"": result} if seed == 0 else {f"member_{i}": run for i, run in enumerate(result)}
    for name, run in runs.items():
        expected = [(row["steps"], row["updates"]) for row in run.metrics]
        assert read(logs / name)["updates"] == expected
        served = plugin_event_accumulator.EventAccumulator(str(logs / name), {"tensors": 0})
        steps = [event.step for event in served.Reload().Tensors("updates")]
        assert steps == list(range(160, 961, 160))


def test_a_callback_that_is_used_again_replaces_the_steps_that_it_repeats(tmp_path):
    log = TensorBoard(tmp_path)
    for value, steps in enumerate([1, 2, 3, 2, 3, 3]):
        log({"steps": steps, "return": value})
    assert read(tmp_path) == {"return": [(1, 0), (2, 3), (3, 5)]}


def test_a_second_callback_adds_to_the_first(tmp_path):
    for steps in (1, 2):
        TensorBoard(tmp_path)({"steps": steps, "return": 0.5})
    assert read(tmp_path) == {"return": [(1, 0.5), (2, 0.5)]}
