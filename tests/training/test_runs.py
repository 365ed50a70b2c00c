"""Many seeds and settings in one program."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.stats
from flax import struct

import jaxcombat as jc
from jaxcombat.store.folder import Folder
from jaxcombat.training import batches
from jaxcombat.training.batches import Programs
from jaxcombat.training.plan import make_plans, swept
from tests.training.helpers import assert_close, assert_identical, contents, short, timeless, train

SEEDS, RATES = [0, 1, 2], [1e-3, 1e-3, 5e-3]


def batch(**settings):
    return train(**{"seed": SEEDS, "learning_rate": RATES, "steps": 320} | settings)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return batch(out=tmp_path_factory.mktemp("runs") / "batch")


def test_a_member_matches_the_same_seed_trained_alone(runs):
    for member, seed, rate in zip(runs, SEEDS, RATES, strict=True):
        alone = train(seed=seed, learning_rate=rate, steps=320)
        assert_close(member.checkpoint, alone.checkpoint)
        assert member.settings == alone.settings
        assert member.metrics[-1]["return"] == pytest.approx(alone.metrics[-1]["return"], abs=1e-3)
    with pytest.raises(AssertionError):
        assert_close(runs[0].policy, runs[1].policy)


def test_members_on_cores_of_their_own_are_exactly_the_runs_alone(monkeypatch):
    monkeypatch.setattr(batches, "FEWEST_FIGHTS_FOR_A_CORE", 8)
    monkeypatch.setattr(batches, "cores", lambda: 1)  # so that they advance in two groups
    rows = []
    for member, seed, rate in zip(batch(callback=rows.append), SEEDS, RATES, strict=True):
        assert_identical(
            member.checkpoint, train(seed=seed, learning_rate=rate, steps=320).checkpoint
        )
    assert [row["member"] for row in rows] == [0, 1, 2] * 2


def test_counters_are_not_batched():
    programs = Programs(make_plans("td3", short(), [0, 1], {"num_envs": 8})[0])
    state = programs.trace_chunk().out_info[0]
    assert state.agent.learner.updates.shape == state.agent.replay.written.shape == ()
    assert state.obs.shape == (2, 8, 17)


def test_scores_are_interquartile_means_by_setting(runs):
    env = jc.make("circle-v0", range=5000, cone=1.5, episode_steps=15)  # where luck wins a few
    scores = runs.evaluate(env, episodes=8)
    wins = [jc.evaluate(run.policy, env, 8).win_rate for run in runs]
    assert list(runs.groups()) == ["learning_rate=0.001", "learning_rate=0.005"]
    value, low, high = scores.win_rates["learning_rate=0.001"]
    assert value == scipy.stats.trim_mean(wins[:2], 0.25) > 0
    student = scipy.stats.ttest_1samp(wins[:2], 0).confidence_interval()
    assert (low, high) == pytest.approx(np.clip(student, 0, 1))
    assert f"{value:.1%}" in repr(scores)
    assert json.loads(json.dumps(scores.summary()))["members"][2]["win_rate"] == wins[2]


def test_metrics_make_a_tidy_table(runs):
    table = pd.DataFrame(runs.columns())
    assert table["seed"].tolist() == [0, 0, 1, 1, 2, 2]
    assert table["evaluation.win_rate"].isna().tolist() == [True, False] * 3
    assert table["losses.critic_loss"].iloc[-1] == runs[2].metrics[-1]["losses"]["critic_loss"]


def test_a_batch_and_each_member_load_save_and_resume(runs, tmp_path):
    loaded = jc.load(runs.path)
    assert loaded.labels == runs.labels
    assert_identical(loaded[2].policy, runs[2].policy)
    assert_identical(jc.load(runs[1].save(tmp_path / "one").path).policy, runs[1].policy)

    copy = loaded.save(tmp_path / "all")
    copy[1].resume(480, progress=False)  # so that the members stand at different steps
    rows = []
    resumed, unbroken = batch(steps=640, out=copy.path, callback=rows.append), batch(steps=640)
    assert [(row["member"], row["steps"]) for row in rows[:3]] == [(0, 480), (2, 480), (0, 640)]
    assert_identical(resumed[0].checkpoint, unbroken[0].checkpoint)
    assert timeless(resumed[2]) == timeless(unbroken[2])
    assert_close(resumed[1].checkpoint, unbroken[1].checkpoint)


def test_a_folder_of_other_runs_is_refused(runs):
    with pytest.raises(FileExistsError, match=r"learning_rate was 0\.001 and is now 0\.002"):
        batch(learning_rate=[1e-3, 2e-3, 5e-3], out=runs.path)
    with pytest.raises(FileExistsError, match="another batch, of 3 members"):
        batch(seed=SEEDS[:2], learning_rate=RATES[:2], out=runs.path)
    with pytest.raises(FileExistsError, match="seed was 2 and is now 3"):
        batch(seed=[0, 1, 3], out=runs.path)
    with pytest.raises(FileExistsError, match="not a jaxcombat run"):
        train(out=runs.path)
    with pytest.raises(FileExistsError, match="not a jaxcombat batch"):
        batch(out=runs[0].path)
    assert len(jc.load(runs.path)) == 3


def test_a_member_that_diverges_is_reported_and_spoils_no_other(runs, tmp_path):
    with pytest.warns(UserWarning, match=r"Member 1 \(learning_rate=1e\+30, seed 1\).*critic_loss"):
        mixed = batch(learning_rate=[1e-3, 1e30, 5e-3], out=tmp_path)
    assert list(mixed.diverged) == list(jc.load(tmp_path).diverged) == [1]
    assert mixed.finished
    assert "Member 1 diverged" in repr(mixed)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(mixed[1].policy))
    for index in (0, 2):
        assert_identical(mixed[index].checkpoint, runs[index].checkpoint)
    with pytest.raises(jc.TrainingDiverged, match="Every member"):
        batch(learning_rate=[1e30, 1e31, 1e32])


class Steady(struct.PyTreeNode):
    """Flies one action, and sums its rewards."""

    pull: float = 0.0

    def init(self, key, task):
        return jnp.zeros(())

    def act(self, state, key, obs):
        return state, jnp.full((len(obs), 3), self.pull)

    def update(self, state, key, experience):
        return state + experience.reward.sum(), {}

    def policy(self, state):
        return jax.tree_util.Partial(lambda state, obs: obs[:3] * state * 0, state)


def test_a_users_learner_and_reward_are_swept_on_a_grid(tmp_path):
    def pull(weight, t):
        return weight * t.loads.upward

    rewards = [jax.tree_util.Partial(pull, weight) for weight in (1.0, 3.0)]
    envs = [short(reward=reward) for reward in rewards]
    sizes = {"steps": 8, "num_envs": 2, "evaluation_episodes": 2, "progress": False}
    runs = jc.train(Steady(), envs, pull=[[0.25], [0.5]], out=tmp_path, **sizes)
    # Eight steps, each at 8 g times the pull.
    assert [float(run.checkpoint.state.agent) for run in runs] == [16, 48, 32, 96]
    assert runs.labels[1] == "reward=3, pull=0.25"


@dataclasses.dataclass(frozen=True)
class Plain:
    pull: float = 0.0
    init = act = update = policy = None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seed": [0, 1], "discount": [0.9, 0.8, 0.7]}, "as a column"),
        ({"seed": []}, "1 to 4,096 members"),
        ({"seed": range(10**12)}, "1 to 4,096 members"),
        ({"seed": [0, -1]}, "seed must be from 0"),
        ({"discount": [0.9, 1.0]}, "discount must lie in"),
        ({"window": [2, 4]}, "window is part of the compiled program"),
        ({"num_envs": [4, 8]}, "num_envs is part of the compiled program"),
        ({"env": [short(), short("expert-v0")]}, "may differ only in numbers"),
    ],
)
def test_bad_batches_are_refused_before_anything_is_written(settings, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        train(out=tmp_path / "runs", **settings)
    assert not (tmp_path / "runs").exists()


def test_a_learner_that_is_no_pytree_is_told_how_to_become_one():
    with pytest.raises(ValueError, match="PyTreeNode"):
        jc.train(Plain(), short(), pull=[0.1, 0.2])


def test_an_optimiser_is_one_value_and_leaves_no_rate_to_sweep():
    assert swept("ppo", short(), 0, {"optimizer": optax.adam(1e-3)}) == {}
    with pytest.raises(ValueError, match="no effect beside your own optimizer"):
        batch(optimizer=optax.adam(1e-3))


def test_a_key_is_not_taken_for_two_seeds():
    with pytest.raises(TypeError, match="not a JAX key"):
        train(seed=jax.random.PRNGKey(42))


def test_a_refused_call_changes_no_member(runs):
    before = [contents(run.path) for run in runs]
    with pytest.raises(FileExistsError, match="seed was 2"):
        batch(seed=[0, 1, 9], steps=6400, out=runs.path)
    assert [contents(run.path) for run in runs] == before


def test_new_members_outlive_a_crash(runs, tmp_path):
    dataclasses.replace(runs, members=runs[:2], labels=runs.labels[:2]).save(tmp_path)
    with pytest.raises(ZeroDivisionError):
        batch(out=tmp_path, callback=lambda row: 1 / 0)
    assert [run.steps for run in jc.load(tmp_path)] == [320, 320, 160]


def test_a_batch_is_rescued_from_a_full_disk(monkeypatch, tmp_path):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "write_tree", full)
        with pytest.raises(OSError, match="No space") as caught:
            batch(out=tmp_path / "first")
        with pytest.raises(OSError, match="No space"):
            caught.value.run.save(tmp_path / "second")
    caught.value.run.save(tmp_path / "second")
    assert [run.steps for run in jc.load(tmp_path / "second")] == [320] * 3


@pytest.mark.optimised
def test_the_metrics_of_a_long_chunk_do_not_drift():
    steps = 300_000  # a plain sum in float32 is 0.3% off by then
    env = short(reward=lambda t: 0.1, episode_steps=steps, opponent="straight", rule=lambda f: True)
    env = env.replace(deviations=None, own_flight=lambda fight, loads: jc.Loads(0.0, 0.0, 1.0))
    every = {"log_every": steps, "evaluate_every": steps, "evaluation_episodes": 1}
    [row] = jc.train(Steady(), env, 0, steps, progress=False, num_envs=1, **every).metrics
    assert (row["terms"]["reward"], row["return"]) == pytest.approx((0.1, steps / 10), rel=1e-5)
