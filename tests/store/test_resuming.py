"""A run resumes only with the code that it began with, and is never read in part."""

import dataclasses
import warnings

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxcombat as jc
from examples.own_learner import ActorCritic
from jaxcombat.store import fingerprint
from jaxcombat.training.plan import make_plan
from tests.own_parts import EXAMPLES, TOGETHER, Lag
from tests.training.helpers import assert_identical, contents, short, train

SMALL = {"num_envs": 4, "hidden_sizes": (4,), "horizon": 4, "evaluation_episodes": 4}
SMALL |= {"optimizer": "adam"}
CLOSE = ((0, 0, 1700, 250, 0, -0.2), (0, 600, 1600, 250, 0, -0.1))  # locks, and a deck nearby


def ppo(env, steps=40, agent="ppo", **settings):
    return jc.train(agent, env, steps=steps, progress=False, log_every=40, **SMALL | settings)


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_change_to_the_game_trains_saves_loads_and_resumes(example, tmp_path):
    code = EXAMPLES[example]
    env = short(start=CLOSE, **code)
    ppo(env).save(tmp_path)
    resumed = jc.load(tmp_path, **code).resume(80, progress=False)
    assert_identical(resumed.checkpoint.state, ppo(env, 80).checkpoint.state)
    assert resumed.metrics[-1]["terms"] != ppo(short(start=CLOSE), 80).metrics[-1]["terms"]


def test_all_changes_at_once_play_themselves_in_a_batch_and_are_named_when_absent(tmp_path):
    runs = ppo(short(**TOGETHER), 80, seed=[0, 1], self_play=True, snapshot_every=20, out=tmp_path)
    assert "self at 60" in runs[1].metrics[-1]["pool"]
    assert_identical(jc.load(runs[1].path, **TOGETHER).policy, runs[1].policy)
    bare = jc.load(runs[1].path, **{name: TOGETHER[name] for name in ("observation", "reward")})
    assert bare.absent == ("own_flight", "opponent_flight", "bounds", "rule")
    with pytest.raises(ValueError, match=r"your own code \(Lag\).*own_flight=\.\.\."):
        jc.evaluate(bare, bare.env)
    with pytest.raises(FileExistsError, match="own_flight was Lag and is now None"):
        ppo(runs[1].env.replace(own_flight=None), seed=1, out=runs[1].path)


def rare(bonus, usually=0.0):
    def reward(t):
        distance, ata, aspect = t.geometry
        return jnp.where((distance < 500) & (ata < 0.2) & (aspect < 0.2), bonus, usually)

    return reward


def test_a_change_to_a_rare_branch_is_refused(tmp_path):
    ppo(short(reward=rare(1.0)), out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="the reward computes something else"):
        ppo(short(reward=rare(-100.0)), 80, out=tmp_path)
    with pytest.warns(UserWarning, match="computes something else.*cannot resume"):
        assert jc.load(tmp_path, reward=rare(-100.0)).absent == ("reward",)
    assert contents(tmp_path) == before


def test_new_libraries_are_survived_or_else_said_to_hide_a_change(tmp_path, monkeypatch):
    ppo(short(reward=rare(1.0)), out=tmp_path)
    monkeypatch.setattr(fingerprint, "_libraries", lambda: "newer")
    with warnings.catch_warnings(action="error"):
        ppo(short(reward=rare(1.0)), out=tmp_path)
    monkeypatch.setattr(fingerprint, "_libraries", lambda: "newest")
    with pytest.raises(FileExistsError, match="gives other values"):
        ppo(short(reward=rare(1.0, usually=1.0)), out=tmp_path)
    with pytest.warns(UserWarning, match="cannot tell for certain that your reward"):
        ppo(short(reward=rare(-100.0)), out=tmp_path)


def decaying(length):
    return jc.agents.PPO(optimizer=optax.adam(optax.cosine_decay_schedule(1e-3, length)))


def learner(scale):
    @dataclasses.dataclass(frozen=True)
    class Scaled(ActorCritic):
        def update(self, state, key, experience):
            return super().update(state, key, experience._replace(reward=scale * experience.reward))

    return Scaled()


def forgetful(share):
    class Fading(Lag):
        def respond(self, flown, fight, loads):
            return flown._replace(nx=share * loads.nx), loads

    return Fading()


def late_hook(reach):
    return lambda env, _, now: env.replace(range=jnp.where(now == 777, reach, 1000.0))


@pytest.mark.parametrize(
    ("part", "made"),
    [
        ("agent", lambda n: (decaying(100_000 * n), short(), {})),
        ("agent", lambda n: (learner(n), short(actions="manoeuvres"), {})),
        ("own_flight", lambda n: ("ppo", short(flight=forgetful(n / 2)), {})),
        ("bounds", lambda n: ("ppo", short(bounds=lambda f: f.own.z < 1e5 * n), {})),
        ("rule", lambda n: ("ppo", short(rule=lambda f: f.step < 1000 * n), {})),
        ("hook", lambda n: ("ppo", short(), {"hook": late_hook(500.0 * n)})),
    ],
)
def test_what_samples_cannot_see_is_noticed_in_every_kind_of_code(part, made):
    def of(number):
        agent, env, settings = made(number)
        return fingerprint.fingerprint(make_plan(agent, env, 0, {"num_envs": 2} | settings), part)

    first = of(1)
    assert fingerprint.change(part, first, of(1)) is None
    assert fingerprint.change(part, first, of(2)) == fingerprint.OTHER_CODE


def test_names_the_order_of_statements_and_unused_work_are_no_change():
    def first(t):
        height, speed = t.own.z / 1000, t.own.speed / 100
        return height + speed

    def second(transition):
        _ = jnp.sin(transition.own.x)
        quick = transition.own.speed / 100
        return transition.own.z / 1000 + quick

    plans = [make_plan("ppo", short(reward=reward), 0, {}) for reward in (first, second)]
    assert fingerprint.is_proven("reward", *(fingerprint.fingerprint(p, "reward") for p in plans))


def test_a_loaded_run_never_reads_another_runs_checkpoint(tmp_path):
    path = tmp_path / "run"
    train(steps=160, out=path)
    old = jc.load(path)
    path.rename(tmp_path / "moved")
    train(steps=160, seed=1, out=path)
    for read in (lambda: old.last_policy, lambda: old.value, lambda: old.save(tmp_path / "copy")):
        with pytest.raises(ValueError, match="has changed since this run was loaded"):
            read()
    with pytest.raises(FileExistsError, match="seed was 1 and is now 0"):
        old.resume(320)
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize("name", ["metrics.jsonl", "arrays.npz"])
def test_a_missing_file_is_named(name, tmp_path):
    train(steps=320, out=tmp_path)
    (tmp_path / name).unlink()
    before = contents(tmp_path)
    for use in (lambda: jc.load(tmp_path), lambda: train(out=tmp_path)):
        with pytest.raises(FileNotFoundError, match=name):
            use()
    assert contents(tmp_path).keys() == before.keys()


def test_short_metrics_are_named_and_empty_ones_lose_only_the_history(tmp_path):
    whole = train(steps=320, out=tmp_path)
    metrics = tmp_path / "metrics.jsonl"
    metrics.write_text(metrics.read_text().splitlines()[0])
    with pytest.raises(ValueError, match=r"metrics\.jsonl ends at 160 of 320 steps"):
        jc.load(tmp_path)
    metrics.write_text("")
    run = jc.load(tmp_path)
    assert (run.steps, run.finished, run.metrics) == (320, True, [])
    np.testing.assert_array_equal(*(jc.evaluate(each, short(), 8).returns for each in (run, whole)))
