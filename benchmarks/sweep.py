"""Everything that users call, small and large: first-call time, steady time and peak memory.

The sizes are on purpose not the round ones that the library was tuned on.
"""

import contextlib
import itertools
import tempfile
import threading
from functools import partial
from pathlib import Path

import jax
import numpy as np
import psutil
import tyro
from matplotlib.figure import Figure

import jaxcombat as jc
from benchmarks.common import first_and_steady, print_table, publish
from jaxcombat.training.plan import default_num_envs

KEY, STEPS = jax.random.key(7), 150
SMALL, LARGE = 37, 5000


def _flown(env, count, record=False):
    return partial(jc.rollout, env, "expert", KEY, count, STEPS, record), count * STEPS


def parts(_):
    """One part of the standard workload changed at a time."""
    base = jc.make("circle-v0")
    law = base.deviations
    changes = {f"opponent {name}": {"opponent": name} for name in jc.pilots.PILOTS}
    changes |= {f"reward {name}": {"reward": name} for name in ("situation", "advantage")}
    changes |= {
        "opponent ace": {"opponent": jc.pretrained("ace")},
        "a user's reward": {"reward": lambda t: jc.rewards.shaped(t) | {"high": t.own.z / 1e4}},
        "no deviations": {"deviations": None},
        "deviations per episode": {"deviations": law.replace(offset="episode")},
        "gradient adversary": {"deviations": jc.worst_case(law)},
        "sensor": {"sensor": jc.Sensor(10.0)},
        "rk4": {"integrator": "rk4"},
    }
    for name, change in changes.items():
        yield f"rollout, {name}", LARGE, *_flown(base.replace(**change), LARGE)
    exact = base.replace(deviations=jc.worst_case(law, exact=True))
    yield "rollout, exact adversary", 2, *_flown(exact, 2)


def actions(_):
    """A user's own jit around `step_and_reset`."""
    for name in ("continuous", "manoeuvres", "controls"):
        env = jc.make("circle-v0", actions=name)
        action = np.ones((LARGE, *env.action_space.shape), int if name == "manoeuvres" else "f4")

        @jax.jit
        def fly(action, env=env):
            def step(state, _):
                state, timestep = jax.vmap(env.step_and_reset)(state, action)
                return state, (timestep.reward.sum(), timestep.obs.sum(0))

            state, _ = jax.vmap(env.reset)(jax.random.split(KEY, LARGE))
            return jax.lax.scan(step, state, length=STEPS)

        yield f"own scan, {name}", LARGE, partial(fly, action), LARGE * STEPS


def judging(_):
    env, pilot = jc.make("expert-v0"), jc.pretrained("expert-v0")
    for count in (SMALL, LARGE, 10 * LARGE):
        yield "rollout", count, *_flown(jc.make("circle-v0"), count)
        yield "rollout, recorded", count, *_flown(jc.make("circle-v0"), count, True)
        yield "evaluate a policy", count, partial(jc.evaluate, pilot, env, count), count
    for count in (SMALL, 1000):
        league = ["circle", "expert", "greedy", pilot]
        yield "tournament of 4", count, partial(jc.tournament, league, None, count), 12 * count
    yield "rewards.check", 1, partial(jc.rewards.check, "situation", env), 1


def _trained(learner, num_envs, iterations, seed=0, **settings):
    env = jc.make("circle-v0", actions="manoeuvres" if "dqn" in learner else "continuous")
    steps = num_envs * iterations
    settings |= {"num_envs": num_envs, "progress": False, "evaluation_episodes": 256}
    return partial(jc.train, learner, env, seed, steps, **settings), steps * np.size(seed)


def training(_):
    for learner in ("td3-lstm", "td3", "dqn", "dqn-ekf", "ppo"):
        yield f"train {learner}", 192, *_trained(learner, 192, 640)
    yield (
        "train ppo, self-play",
        192,
        *_trained("ppo", 192, 640, self_play=True, snapshot_every=9600),
    )


def seeds(_):
    """One seed and sixteen, with the default number of fights."""
    count = default_num_envs()
    for learner in ("td3-lstm", "ppo"):
        yield f"train {learner}, 1 seed", count, *_trained(learner, count, 320)
        yield f"train {learner}, 16 seeds", count, *_trained(learner, count, 320, range(16))


def scaling(_):
    """The defaults, and ten times their fights, steps and buffer."""
    yield "train td3-lstm", 256, *_trained("td3-lstm", 256, 500)
    yield "the same, 10× steps", 256, *_trained("td3-lstm", 256, 5000)
    yield "the same, 10× buffer", 256, *_trained("td3-lstm", 256, 500, buffer_size=10 * 2**18)
    yield "the same, 10× fights", 2560, *_trained("td3-lstm", 2560, 500)


def adapters(_):
    def loop(game, action):
        return lambda: [game.reset(seed=0), *(game.step(action) for _ in range(STEPS))][-1]

    # No episode ends within these steps of a gentle climb.
    env, action = jc.make("circle-v0", range=1.0), np.float32([1, 0, 0.15])
    game, duel = jc.adapters.GymnasiumEnv(env), jc.adapters.PettingZooEnv(env)
    yield "Gymnasium", 1, loop(game, action), STEPS
    yield "PettingZoo", 1, loop(duel, dict.fromkeys(duel.possible_agents, action)), STEPS
    for count in (SMALL, LARGE):
        games = jc.adapters.GymnasiumVectorEnv(env, count)
        yield (
            "Gymnasium, vector",
            count,
            loop(games, np.tile(action, (count, 1))),
            count * STEPS,
        )
    pure = jc.adapters.GymnaxEnv(env)

    @jax.jit
    @jax.vmap
    def fly(key):
        def step(state, key):
            obs, state, reward, *_ = pure.step(key, state, action, pure.default_params)
            return state, reward + obs.sum()

        state = pure.reset(key, pure.default_params)[1]
        return jax.lax.scan(step, state, jax.random.split(key, STEPS))

    yield "gymnax, in a scan", LARGE, partial(fly, jax.random.split(KEY, LARGE)), LARGE * STEPS


def files(folder):
    run, names = _trained("td3-lstm", 192, 640)[0](), itertools.count()
    yield "save", 1, lambda: run.save(folder / str(next(names))), 1
    yield "load", 1, partial(jc.load, folder / "0"), 1
    yield "pretrained", 1, partial(jc.pretrained, "ace"), 1
    env = jc.make("circle-v0")
    episode = jc.rollout(env, "straight", KEY, 1, 400).episode()

    def drawn(draw, *arguments):
        figure = Figure()
        draw(*arguments, figure if draw is jc.viz.picture else figure.add_subplot())
        figure.savefig(folder / "plot.png")

    yield "picture", episode.length, partial(drawn, jc.viz.picture, episode), 1
    yield "reward_map", 1, partial(drawn, jc.viz.reward_map, env), 1
    yield "learning_curves", 1, partial(drawn, jc.viz.learning_curves, run), 1
    for suffix in ("gif", "html", "acmi"):
        save = partial(jc.viz.save_replay, episode, folder / f"replay.{suffix}")
        yield f"replay, {suffix}", episode.length, save, 1


GROUPS = {
    g.__name__: g for g in (parts, actions, judging, training, seeds, scaling, adapters, files)
}


@contextlib.contextmanager
def peak_memory():
    """Gives a list of the process's sizes in bytes, sampled every 20 ms."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.02):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield sizes
    finally:
        done.set()


def measure(name, size, call, work):
    with peak_memory() as sizes:
        first, steady = first_and_steady(call, budget=0.3, least=1)
    row = {"call": name, "size": size, "first, s": first, "again, s": steady}
    return row | {"per second": work / steady, "peak growth, MB": (max(sizes) - sizes[0]) // 2**20}


def main(groups: tuple[str, ...] = tuple(GROUPS)):
    """The rate counts fight-steps, or episodes in evaluations and tournaments, or else calls."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for group in groups:
            measured = [measure(*case) for case in GROUPS[group](Path(folder))]
            print_table(measured)
            rows += measured
    publish("sweep", rows)


if __name__ == "__main__":
    tyro.cli(main)
