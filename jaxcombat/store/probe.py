"""What a user's code computes on fixed inputs. Code is never stored, so this is how we know it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcombat._xla.streams import Stream
from jaxcombat.env.env import Env, State, Use
from jaxcombat.game.fight import advance
from jaxcombat.game.flight import Aircraft, Loads
from jaxcombat.game.rules import Outcome
from jaxcombat.pilots import Policy
from jaxcombat.training.plan import Plan
from jaxcombat.uncertainty.adversary import WorstCase

_POSES = 28 * len(Outcome)
_ITERATIONS = (0, 1, 10, 100, 1000, 10_000, 100_000, 1_000_000)


def response(plan: Plan, part: str) -> np.ndarray:
    """The numbers that one part of the plan gives: its agent, its hook or a part of its env."""

    def at_pose(number: Array) -> Any:
        return _ENV_PARTS[part](plan.env, _pose(plan.env, number), number)

    def compute() -> Array:
        if part in _ENV_PARTS:
            values = jax.vmap(at_pose)(jnp.arange(_POSES, dtype=jnp.int32))
        else:
            values = {"agent": _agent, "hook": _hook}[part](plan)
        return jnp.concatenate([jnp.ravel(v).astype(jnp.float32) for v in jax.tree.leaves(values)])

    with jax.default_matmul_precision("highest"):  # so that a GPU agrees with a CPU
        return np.asarray(jax.jit(compute)())


def agrees(first: np.ndarray, second: np.ndarray) -> bool:
    """Equal but for the rounding of another device."""
    return first.shape == second.shape and np.allclose(first, second, 1e-4, 1e-4, equal_nan=True)


def _pose(env: Env, number: Array) -> State:
    stream = Stream(number.astype(jnp.uint32), jnp.uint32(0)).child(0)
    reach = 100 * 100 ** stream.uniform(0)  # m; as many poses near as far
    low, high = Aircraft(-8e3, -8e3, 0, 180, -3, -2), Aircraft(8e3, 8e3, 13e3, 400, 3, 2)
    own = Aircraft(*(stream.uniform(1 + i, low[i], high[i]) for i in range(6)))
    away = Aircraft(reach, reach, reach, 100, 3, 1)
    opponent = Aircraft(*(own[i] + stream.uniform(7 + i, -1, 1) * away[i] for i in range(6)))
    own, opponent = jax.tree.map(lambda value: value.astype(env.dtype), (own, opponent))
    return State(
        own, opponent, stream.integer(13, 8), stream.integer(14, 8), 2 * number, stream, ()
    )


def _reward(env: Env, state: State, number: Array) -> Any:
    loads = Loads(*(state.stream.uniform(15 + i, -6, 6) for i in range(3)))
    # Every outcome is tried, since a bonus for one may be all that has changed.
    ending = {"outcome": number % len(Outcome), "own_lock": state.opponent_lock}
    return env.score(advance(env.view(state), loads, loads).replace(**ending))


def _opponent(env: Env, state: State, _: Array) -> Any:
    memory = env.opponent.init(state.episode_key(Use.OPPONENT))
    return env.opponent.act(memory, state.step_key(Use.OPPONENT), env.view(state))[1]


def _deviations(env: Env, state: State, _: Array) -> Any:
    if isinstance(env.deviations, WorstCase):
        return env.deviations.value(_pattern(jax.eval_shape(env.observe, state)) * state.own.pitch)
    return env.deviations.draw(state.stream, state.step_key(Use.DEVIATIONS), env.view(state))


_ENV_PARTS: dict[str, Callable[[Env, State, Array], Any]] = {
    "reward": _reward,
    "opponent": _opponent,
    "deviations": _deviations,
    "start": lambda env, state, _: env.start(state.stream),
    "observation": lambda env, state, _: env.observation(env.view(state)),
}


def _pattern(like: Any) -> Array:
    """Fixed numbers in a given shape. Unlike a library's initialisers they never change."""
    if jnp.issubdtype(like.dtype, jax.dtypes.prng_key):
        return jnp.broadcast_to(jax.random.key(0), like.shape)
    wave = 0.3 * jnp.sin(jax.lax.iota(jnp.float32, like.size) ** 2 % 97)
    return wave.reshape(like.shape).astype(like.dtype)


def _learner(plan: Plan) -> Any:
    return jax.tree.map(_pattern, plan.agent_shapes())


def _agent(plan: Plan) -> Any:
    agent: Any = plan.agent
    learner = _learner(plan)
    obs = 3 * _pattern(jax.ShapeDtypeStruct((16, plan.task.observation_size), plan.env.dtype))
    policy = Policy(agent.policy(learner), plan.env.observation, plan.env.actions)
    memory = policy.init(jax.random.key(0))
    actions = jax.vmap(lambda row: policy.decide(memory, row)[1])(obs)
    values = jax.vmap(agent.value(learner))(obs) if hasattr(agent, "value") else ()
    optimizer = getattr(agent, "optimizer", None)
    return actions, values, _steps(optimizer, learner) if hasattr(optimizer, "update") else ()


def _steps(optimizer: Any, learner: Any) -> Any:
    """The steps that an optax optimiser takes on a toy problem, in millionths."""

    def descend(weights: Any) -> Any:
        def step(state: Any, size: Array) -> tuple[Any, Any]:
            gradient = jax.tree.map(lambda leaf: size * leaf.T.reshape(leaf.shape), weights)
            change, state = optimizer.update(gradient, state, weights)
            return state, jax.tree.map(lambda leaf: leaf.ravel()[:4] * 1e6, change)

        sizes = jnp.array([1, -30, 0.1], jnp.float32)
        return jax.lax.scan(step, optimizer.init(weights), sizes)[1]

    try:
        return descend(jnp.array([[1.0, -2.0], [0.5, 3.0]], jnp.float32))
    except (AttributeError, LookupError, TypeError, ValueError):
        # It treats weights by their names, as `optax.partition` does, so it needs the real ones.
        # Only in the built-in learners do we know where those are.
        for name in ("learner", "actor"):
            learner = getattr(learner, name, learner)
        return descend(learner.online) if hasattr(learner, "online") else ()


def _hook(plan: Plan) -> Any:
    hook: Any = plan.hook
    envs = jax.lax.map(lambda when: hook(plan.env, _learner(plan), when), jnp.int32(_ITERATIONS))
    return [leaf.reshape(len(_ITERATIONS), -1)[:, :64] for leaf in jax.tree.leaves(envs)]
