"""How a user's code is known again, though it is never stored.

The digest of its traced computation sees every branch and constant, but a new release of a
library may trace the same code differently. Its values on fixed inputs outlast any release, and
also see into callbacks. A run keeps both.
"""

import dataclasses
import functools
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcombat._xla.digest import digest, hashed, of_value
from jaxcombat._xla.streams import Stream
from jaxcombat.env.env import Env
from jaxcombat.game.fight import Transition, example_transition
from jaxcombat.game.flight import Aircraft, Loads
from jaxcombat.game.memory import FLIGHT, OBSERVATION, PILOT, REWARD, RULE, Role
from jaxcombat.game.rules import Outcome
from jaxcombat.game.step import Use, begin, draws, step
from jaxcombat.store.describe import Arrays
from jaxcombat.store.plan import Plan
from jaxcombat.uncertainty.adversary import WorstCase

OTHER_VALUES, OTHER_CODE = "gives other values", "computes something else"
_POSES = 28 * len(Outcome)
_ITERATIONS = (0, 1, 10, 100, 1000, 10_000, 100_000, 1_000_000)


def fingerprint(plan: Plan, part: str) -> Arrays:
    """Of the plan's agent, its hook or a part of its environment."""
    values, whole, examples = {"agent": _agent, "hook": _hook}.get(part, _of_env)(plan, part)

    def flat_values() -> Array:
        return jnp.concatenate(
            [jnp.ravel(v).astype(jnp.float32) for v in jax.tree.leaves(values())]
        )

    traced = jax.make_jaxpr(whole)(*examples)
    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(examples)]
    with jax.default_matmul_precision("highest"):  # so that a GPU agrees with a CPU
        return {
            f"probe.{part}": np.asarray(jax.jit(flat_values)()),
            f"digest.{part}": np.array(
                digest(traced.jaxpr, [*map(of_value, traced.consts), *names], portable=True)
            ),
            "digest.libraries": np.array(_libraries()),
        }


def change(part: str, stored: Arrays, present: Arrays) -> str | None:
    """How the code is known to differ from what was stored, in words."""
    old, new = stored[f"probe.{part}"], present[f"probe.{part}"]
    old = old[: len(new)] if part == "agent" else old  # before format 3, more followed
    if old.shape != new.shape or not np.allclose(old, new, 1e-4, 1e-4, equal_nan=True):
        return OTHER_VALUES
    if not is_proven(part, stored, present) and is_proven("libraries", stored, present):
        return OTHER_CODE
    return None


def is_proven(part: str, stored: Arrays, present: Arrays) -> bool:
    return str(stored.get(f"digest.{part}")) == str(present[f"digest.{part}"])


@functools.cache
def _libraries() -> str:
    """All else that decides how code is traced."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashed(*map(version, ("jax", "flax", "optax")), *map(Path.read_bytes, sources))


# Each of the next three gives a function for the values, one to trace, and the latter's arguments.


def _of_env(plan: Plan, part: str) -> tuple[Callable, Callable, tuple]:
    env = plan.env
    whole = functools.partial(_ENV_PARTS[part], env)

    def values() -> object:
        return jax.vmap(lambda number: whole(*_pose(env, number))[1])(jnp.arange(_POSES))

    word = jax.ShapeDtypeStruct((), jnp.uint32)
    return values, whole, (Stream._make([word] * 2), example_transition(env.dtype))


def _agent(plan: Plan, _: str) -> tuple[Callable, Callable, tuple]:
    agent, task = plan.agent, plan.task

    def opinions(learner: object, obs: Array) -> tuple:
        policy = plan.policy(agent.policy(learner))
        memory = policy.init(jax.random.key(0))
        actions = jax.vmap(lambda row: policy.decide(memory, row)[1])(obs)
        return actions, jax.vmap(agent.value(learner))(obs) if hasattr(agent, "value") else ()

    def values() -> tuple:
        obs = 3 * _pattern(jax.ShapeDtypeStruct((16, task.observation_size), plan.env.dtype))
        return opinions(jax.tree.map(_pattern, plan.agent_shapes()), obs)

    def whole(key: Array, experience: Any) -> tuple:
        learner, action = agent.act(agent.init(key, task), key, experience.obs)
        learner, _ = agent.update(learner, key, experience._replace(action=action))
        return learner, opinions(learner, experience.obs)

    return values, whole, jax.eval_shape(lambda: (Stream.of(jax.random.key(0)).key, task.blank()))


def _hook(plan: Plan, _: str) -> tuple[Callable, Callable, tuple]:
    hook, shapes = plan.hook, plan.agent_shapes()
    assert hook is not None

    def values() -> list[Array]:
        learner = jax.tree.map(_pattern, shapes)
        envs = jax.lax.map(lambda when: hook(plan.env, learner, when), jnp.int32(_ITERATIONS))
        return [leaf.reshape(len(_ITERATIONS), -1)[:, :64] for leaf in jax.tree.leaves(envs)]

    return values, lambda *inputs: hook(*inputs), (plan.env, shapes, np.int32(0))


def _pattern(like: Array | jax.ShapeDtypeStruct) -> Array:
    """Fixed numbers in a given shape. Unlike a library's initialisers they never change."""
    if jnp.issubdtype(like.dtype, jax.dtypes.prng_key):
        return jnp.broadcast_to(jax.random.key(0), like.shape)
    wave = 0.3 * jnp.sin(jax.lax.iota(jnp.float32, like.size) ** 2 % 97)
    return wave.reshape(like.shape).astype(like.dtype)


def _pose(env: Env, number: Array) -> tuple[Stream, Transition]:
    """Stored values depend on every number here."""
    number = number.astype(jnp.int32)
    stream = Stream(number.astype(jnp.uint32), jnp.uint32(0)).child(0)
    reach = 100 * 100 ** stream.uniform(0)  # m; as many poses near as far
    low, high = Aircraft(-8e3, -8e3, 0, 180, -3, -2), Aircraft(8e3, 8e3, 13e3, 400, 3, 2)
    own = Aircraft(*(stream.uniform(1 + i, low[i], high[i]) for i in range(6)))
    away = Aircraft(reach, reach, reach, 100, 3, 1)
    opponent = Aircraft(*(own[i] + stream.uniform(7 + i, -1, 1) * away[i] for i in range(6)))
    pair = jax.tree.map(lambda value: value.astype(env.dtype), (own, opponent))
    locked = stream.integer(14, 8), stream.integer(13, 8)
    loads = Loads(*(stream.uniform(15 + i, -6, 6) for i in range(3)))
    # In the papers' game, so that each part's values depend on no other part.
    rule = env.rule.replace(referee=None)
    game = dataclasses.replace(env, rule=rule, own_flight=None, opponent_flight=None, bounds=None)
    world = begin(game, stream, pair).with_seats(aircraft=pair, locked=locked)
    t = step(game, dataclasses.replace(world, step=2 * number), (loads, loads))[1][0]
    # Every outcome is tried, since a bonus for one may be all that has changed.
    ahead = {"own_lock": t.before.opponent_lock, "opponent_health": t.before.own_health}
    return stream, t.replace(outcome=number % len(Outcome), **ahead)


def _once(role: Role, part: object, stream: Stream, *arguments: object) -> tuple:
    return role.call(part, role.init(part, stream), *arguments)


def _reward(env: Env, stream: Stream, t: Transition) -> tuple:
    memory, terms = env.score(REWARD.init(env.reward, stream), t)
    return memory, (sum(terms.values()), terms)


def _observation(env: Env, stream: Stream, t: Transition) -> tuple:
    memory, columns = _once(OBSERVATION, env.observation, stream, t.before)
    return memory, jnp.stack(columns)


def _opponent(env: Env, stream: Stream, t: Transition) -> tuple:
    first, now = (draws(stream, Use.PILOT, 1, when) for when in (-1, t.before.step))
    return _once(PILOT, env.opponent, first, now, t.before)


def _deviations(env: Env, stream: Stream, t: Transition) -> tuple:
    if isinstance(env.deviations, WorstCase):
        obs = _pattern(jax.ShapeDtypeStruct((len(env.observation_names),), env.dtype))
        return (), env.deviations.value(obs * t.before.own.pitch)
    now = draws(stream, Use.DEVIATIONS, step=t.before.step)
    return (), env.deviations.draw(stream, now, t.before)


# Each gives the part's next memory and its result.
_ENV_PARTS: dict[str, Callable[[Env, Stream, Transition], tuple]] = {
    "reward": _reward,
    "observation": _observation,
    "opponent": _opponent,
    "deviations": _deviations,
    "start": lambda env, stream, _: ((), env.start(stream)),
    "own_flight": lambda env, s, t: _once(FLIGHT, env.own_flight, s, t.before, t.loads),
    "opponent_flight": lambda env, s, t: _once(FLIGHT, env.opponent_flight, s, t.before, t.loads),
    "bounds": lambda env, _, t: ((), env.bounds and env.bounds(t.after)),
    "rule": lambda env, stream, t: _once(RULE, env.rule.referee, stream, t.after),
}
