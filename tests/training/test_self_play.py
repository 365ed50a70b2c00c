import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcombat as jc
from jaxcombat.training.hooks import staged
from jaxcombat.training.plan import make_plan
from tests.training.helpers import TINY, assert_identical, short, timeless, train

SELF_PLAY = {"self_play": True, "pool_size": 2, "snapshot_every": 160}
W, L, T = jc.Outcome.WIN, jc.Outcome.LOSS, jc.Outcome.TIMEOUT


def mixed():
    return short(opponent=["straight", "circle"])


@pytest.fixture(scope="module")
def run():
    return train(mixed(), steps=640, **SELF_PLAY)


def test_the_pool_holds_the_latest_policies(run):
    names = ["straight", "circle", "self at 480", "self at 320"]
    pool = run.metrics[-1]["pool"]
    assert list(pool) == names
    assert sum(pool[name]["share"] for name in names[2:]) == pytest.approx(0.3)
    earlier = train(mixed(), steps=320, **SELF_PLAY)
    assert_identical(run.checkpoint.state.env.opponent.versions.version(1), earlier.last_policy)


def test_the_pool_and_its_ratings_resume(run, tmp_path):
    train(mixed(), steps=320, out=tmp_path, **SELF_PLAY)
    resumed = jc.load(tmp_path).resume(640, progress=False)
    assert_identical(resumed.checkpoint, run.checkpoint)
    assert timeless(resumed) == timeless(run)
    episodes = sum(row["episodes"] for row in run.metrics)
    assert 0.5 * episodes < run.checkpoint.state.env.opponent.outcomes.sum() <= episodes


def test_hard_opponents_are_drawn_more_often_and_a_timeout_is_no_win(run):
    hook, _ = staged(make_plan("td3-lstm", mixed(), 0, TINY | SELF_PLAY))
    state = run.checkpoint.state
    pool = state.env.opponent.replace(outcomes=jnp.zeros((4, 6)))
    # Wins against straight, timeouts against circle, wins against one self, losses to the other.
    choice, version = jnp.repeat(jnp.array([[0, 1, 2, 2], [1, 1, 0, 1]]), 100, axis=1)
    pool = pool.counted((choice, ((), (), (version, ()))), jnp.repeat(jnp.array([W, T, W, L]), 100))
    env = jc.Env(**vars(state.env) | {"opponent": pool})
    pool = hook(env, state.agent, jnp.int32(79)).opponent

    standings = list(jax.device_get(pool).standings(8).values())
    odds = 400 * np.log10(100.5 / 0.5)
    assert [entry["rating"] for entry in standings] == pytest.approx([-odds, 0, -odds, odds])
    easy, hard = 0.05 + 0.5 / 101, 0.05 + 100.5 / 101
    shares = np.array([0.7 * easy, 0.7 * hard, 0.3 * easy, 0.3 * hard]) / (easy + hard)
    assert [entry["share"] for entry in standings] == pytest.approx(shares, rel=1e-4)

    choice, (*_, (version, _)) = jax.vmap(pool.init)(jax.random.split(jax.random.key(0), 20_000))
    drawn = np.bincount(np.where(choice < 2, choice, 2 + version)) / 20_000
    np.testing.assert_allclose(drawn, shares, atol=0.01)


def test_a_version_flies_as_the_policy_that_it_copies(run):
    versions, env = run.checkpoint.state.env.opponent.versions, mixed()
    key = jax.random.key(0)
    fight = env.view(env.reset(key)[0])
    answers = []
    for index in (0, 1):
        policy = versions.version(index)
        (_, memory), loads = versions.act((jnp.int32(index), policy.init(key)), key, fight)
        expected = policy.act(policy.init(key), key, fight)
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), (memory, loads), expected
        )
        answers.append(float(loads.upward))
    assert answers[0] != answers[1]


def test_after_a_curriculum_any_learner_meets_the_pool():
    sizes = {k: TINY[k] for k in ("num_envs", "hidden_sizes", "log_every", "evaluation_episodes")}
    env = short(actions="manoeuvres")
    run = jc.train("ppo", env, 0, 640, None, False, curriculum_steps=320, **sizes | SELF_PLAY)
    pools = [row["pool"] for row in run.metrics]
    assert pools[1] == {"circle": {"share": 1, "win_rate": 0.5, "rating": 0}}  # never met yet
    assert list(pools[3]) == ["circle", "self at 480"]
    assert pools[3]["circle"]["win_rate"] < 0.1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pool_size": 4}, "no effect without self_play"),
        ({"self_play": True, "pool_share": 2}, "pool_share must lie in"),
        ({"self_play": True, "pool_size": 0}, "pool_size must be from 1"),
        ({"self_play": True, "hook": lambda env, *_: env}, "Pass hook without"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        train(**settings)
