"""Runs on disk: what they hold, and that nothing is lost or overwritten."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxcombat as jc
from tests.training.helpers import assert_identical, contents, short, timeless, train

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("runs") / "unbroken")


@pytest.fixture
def copy(unbroken, tmp_path):
    return Path(shutil.copytree(unbroken.path, tmp_path / "copy"))


def assert_same_run(run, unbroken):
    assert_identical(run.checkpoint, unbroken.checkpoint)
    assert timeless(run) == timeless(unbroken) == timeless(jc.load(run.path or unbroken.path))


def test_the_folder_records_settings_and_metrics(unbroken):
    settings = json.loads((unbroken.path / "run.json").read_text())
    assert (settings["jaxcombat_format"], settings["seed"]) == (3, 0)
    assert settings["agent"]["buffer_size"] == 256
    assert settings["env"]["rule"]["episode_steps"] == 15
    assert settings["versions"]["jaxcombat"] == jc.__version__
    rows = [json.loads(line) for line in (unbroken.path / "metrics.jsonl").read_text().splitlines()]
    assert [row["steps"] for row in rows] == [160, 320, 480, 640, 800, 960]
    assert [row["steps"] for row in rows if "evaluation" in row] == [320, 640, 960]
    assert rows[-1]["updates"] == 120 - 3  # the fourth iteration completes the warm-up
    assert sum(row["episodes"] for row in rows) == 8 * 120 // 15
    assert rows[-1]["rates"]["TIMEOUT"] == 1
    assert set(rows[-1]["terms"]) == {"angle", "distance", "lock", "outcome"}
    assert {"critic_loss", "actor_loss"} <= set(rows[-1]["losses"])
    assert rows[-1]["return"] != rows[-1]["opponent_return"]


def test_load_gives_the_run_back(unbroken):
    loaded = jc.load(unbroken.path)
    assert_identical(loaded.policy, unbroken.policy)
    assert_identical(loaded.last_policy, unbroken.last_policy)
    assert_identical(loaded.env, unbroken.env)
    assert (loaded.metrics, loaded.settings) == (unbroken.metrics, unbroken.settings)


def test_policy_and_metrics_load_without_the_checkpoint(unbroken, copy):
    (copy / "checkpoint.npz").unlink()
    assert_identical(jc.load(copy).policy, unbroken.policy)
    with pytest.raises(FileExistsError, match="no checkpoint"):
        train(out=copy)


def test_the_policy_is_the_best_one_evaluated(unbroken):
    returns = [row["evaluation"]["mean_return"] for row in unbroken.metrics if "evaluation" in row]
    best = 320 * (1 + int(np.argmax(returns)))
    assert_identical(unbroken.policy, train(steps=best).last_policy)


def test_ctrl_c_leaves_the_run_so_far_and_resumes_exactly(unbroken, tmp_path):
    def press(row):
        if row["steps"] == 480:
            os.kill(os.getpid(), signal.SIGINT)

    for out in (None, tmp_path):
        stopped = train(out=out, callback=press)
        assert (stopped.steps, stopped.finished) == (480, False)
        assert_same_run(train(out=out) if out else stopped.resume(progress=False), unbroken)


_KILLED_IN_A_SAVE = """
import os, signal, sys, numpy
from tests.training.helpers import train
saves, savez = [], numpy.savez
def dying_savez(file, **arrays):
    saves.append("checkpoint" in file.name)
    if sum(saves) == 3:
        file.write(b"PK half a file")
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    savez(file, **arrays)
numpy.savez = dying_savez
train(out=sys.argv[1], checkpoint_seconds=0)
"""


def test_a_kill_during_a_save_resumes_exactly(unbroken, tmp_path):
    command = [sys.executable, "-c", _KILLED_IN_A_SAVE, tmp_path]
    assert subprocess.run(command, cwd=HERE.parent.parent).returncode == -signal.SIGKILL
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"steps": 6')
    assert jc.load(tmp_path).steps == 320
    assert_same_run(train(out=tmp_path), unbroken)


def test_a_finished_run_is_extended(unbroken, tmp_path):
    train(steps=320).save(tmp_path / "run")
    train(steps=640, out=tmp_path / "run")
    assert_same_run(jc.load(tmp_path / "run").resume(960, progress=False), unbroken)


def test_a_run_in_hand_resumes_though_its_folder_is_gone(unbroken, tmp_path):
    run = train(steps=320, out=tmp_path / "run", checkpoint_seconds=float("inf"))
    loaded = jc.load(run.path)
    shutil.rmtree(run.path)
    with pytest.raises(FileNotFoundError):
        loaded.resume(960)
    logged = []
    assert_same_run(run.resume(960, progress=False, callback=logged.append), unbroken)
    assert logged[0]["steps"] == 480


def test_ctrl_c_during_the_last_save_loses_nothing(unbroken, tmp_path, monkeypatch):
    savez, pressed = np.savez, []

    def interrupted(file, **arrays):
        if "checkpoint" in file.name and not pressed:
            pressed.append(True)
            raise KeyboardInterrupt
        savez(file, **arrays)

    monkeypatch.setattr(np, "savez", interrupted)
    assert_same_run(train(out=tmp_path), unbroken)
    assert pressed


def test_two_trainings_cannot_share_a_folder(tmp_path):
    def second(row):
        with pytest.raises(FileExistsError, match="Another training"):
            train(out=tmp_path)

    assert train(out=tmp_path, steps=160, callback=second).finished


def test_running_a_finished_run_again_changes_nothing(unbroken, copy):
    before = contents(copy)
    assert_same_run(train(out=copy, steps=320), unbroken)
    assert contents(copy) == before


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"learning_rate": 0.5}, "agent.learning_rate"),
        ({"env": {"range": 900}}, "env.rule.range"),
        ({"env": {"deviations": jc.Deviations.from_samples(np.ones((2, 6)))}}, "deviations"),
    ],
)
def test_another_run_is_never_overwritten(copy, change, named):
    before = contents(copy)
    with pytest.raises(FileExistsError, match=named):
        train(out=copy, **change | {"env": short(**change.get("env", {}))})
    assert contents(copy) == before


def test_other_files_are_never_overwritten(unbroken, tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine")
    for place in (tmp_path, tmp_path / "metrics.jsonl"):
        with pytest.raises(FileExistsError, match="not a jaxcombat run"):
            train(out=place)
        with pytest.raises(FileExistsError, match="not a jaxcombat run"):
            unbroken.save(place)
    (tmp_path / "run.json").write_text('{"mine": 1}')
    with pytest.raises(ValueError, match="not jaxcombat's"):
        train(out=tmp_path)
    assert contents(tmp_path) == {"metrics.jsonl": b"mine", "run.json": b'{"mine": 1}'}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_runs_nothing_from_the_folder(copy, tmp_path):
    trap = Trap(tmp_path / "sprung")
    np.savez(copy / "policy.npz", weights=np.array([trap], dtype=object))
    with pytest.raises(ValueError, match=r"policy\.npz is damaged"):
        jc.load(copy)
    (copy / "policy.npz").write_bytes(pickle.dumps(trap))
    with pytest.raises(ValueError, match=r"policy\.npz is damaged"):
        jc.load(copy)
    assert not trap.path.exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"jaxcombat_format": 3', '"jaxcombat_format": 99', "Upgrade jaxcombat"),
        ('"type": "Circle"', '"type": "os.system"', "Unknown stored type"),
        ('"memory_size": 4', '"memory_size": 5', "does not fit"),
        ('"observation"', '"view"', "damaged"),
        ('"schedule"', '"timetable"', "damaged"),
    ],
)
def test_edited_settings_are_refused(copy, old, new, message):
    (copy / "run.json").write_text((copy / "run.json").read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        jc.load(copy)


def test_a_nan_reward_stops_training_and_keeps_the_last_good_state(tmp_path):
    def reward(t):
        return {"fine": t.own.z / 1e4, "late": jnp.where(t.step > 30, jnp.nan, 0.0)}

    with pytest.raises(jc.TrainingDiverged, match="term 'late'") as caught:
        train(short(reward=reward, episode_steps=50), out=tmp_path)
    assert caught.value.run.steps == 160
    assert_identical(jc.load(tmp_path, reward=reward).last_policy, caught.value.run.last_policy)


def test_a_nan_in_the_learner_names_the_loss():
    with pytest.raises(jc.TrainingDiverged, match="critic_loss") as caught:
        train(learning_rate=1e30)
    assert caught.value.run.steps == 0


def test_resuming_stays_as_quiet_as_the_training_was(capsys):
    run = train(steps=160).resume(320)
    assert capsys.readouterr().err == ""
    run.resume(960, progress=True).resume(1120)
    lines = capsys.readouterr().err.replace("\r", "\n").split("\n")
    assert sum("Training" in line for line in lines) == 2
    assert sum("step/s" in line for line in lines) == 4  # a pipe gets each start and each end


def test_load_can_be_told_which_kind_to_expect(unbroken):
    assert jc.load(unbroken.path, batch=False).steps == 960
    with pytest.raises(FileNotFoundError, match="not a jaxcombat batch"):
        jc.load(unbroken.path, batch=True)
