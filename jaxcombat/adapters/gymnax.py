"""gymnax's interface: pure functions of a key, a state and parameters."""

import dataclasses
from typing import Unpack

import jax
import jax.numpy as jnp
from gymnax.environments import environment, spaces
from jax import Array

from jaxcombat._xla.numerics import select
from jaxcombat._xla.programs import jit
from jaxcombat.adapters.spaces import action_bounds, as_env, in_order, observation_bounds
from jaxcombat.env.env import Env
from jaxcombat.env.match import State
from jaxcombat.env.settings import Settings, configure
from jaxcombat.game.rules import terminates
from jaxcombat.game.step import outcome, views


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class EnvState(State):
    @property
    def time(self) -> Array:
        return self.step


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class EnvParams:
    """The environment itself, so that its numbers can be traced and vmapped."""

    env: Env

    @property
    def max_steps_in_episode(self) -> Array | int:
        return self.env.rule.episode_steps

    def replace(self, **settings: object) -> "EnvParams":
        """Takes any of `jaxcombat.make`'s settings, and gymnax's `max_steps_in_episode`."""
        if "max_steps_in_episode" in settings:
            settings["episode_steps"] = settings.pop("max_steps_in_episode")
        return EnvParams(configure(self.env, settings))


Params = EnvParams | None  # None for the default


class GymnaxEnv(environment.Environment):
    """A reset's key decides its whole episode, so `step` uses its key only to begin the next.

    With `legacy_step`, `step` returns the five values of gymnax 0.0.9, as rejax expects.
    """

    _supports_transition_gradients = True
    _transition_gradients_enabled = False

    def __init__(
        self, env: Env | str, legacy_step: bool = False, **settings: Unpack[Settings]
    ) -> None:
        self._params, self.legacy_step = EnvParams(as_env(env, settings)), legacy_step

    @property
    def default_params(self) -> EnvParams:
        return self._params

    @property
    def name(self) -> str:
        return f"jaxcombat/{self._params.env.name}"

    @property
    def num_actions(self) -> int:
        return self._params.env.action_space.size

    # The inherited `reset` and `step` would compile again for each adapter, and split a key for
    # each fight at each step, which costs more than the physics.

    def reset(self, key: Array, params: Params = None) -> tuple[Array, EnvState]:
        return _reset(self._env(params), key)

    reset_env = reset

    def step(self, key: Array, state: EnvState, action: object, params: Params = None) -> tuple:
        obs, state, reward, info = self._advance(key, state, action, params)
        terminated, truncated = info["terminated"], info["truncated"]
        if self.legacy_step:
            return obs, state, reward, terminated | truncated, info
        return obs, state, reward, terminated, truncated, info

    def step_env(self, key: Array, state: EnvState, action: object, params: Params) -> tuple:
        """A step with no reset."""
        obs, state, reward, info = self._advance(None, state, action, params)
        done = info["terminated"] | (info["truncated"] & self.legacy_step)
        return obs, state, reward, done, info

    def get_obs(self, state: EnvState, params: Params = None, key: object = None) -> Array:
        return self._env(params).observe(state)

    def is_terminated(self, state: EnvState, params: Params) -> Array:
        """As far as a state shows it: the crash that a NaN action counts as leaves no trace."""
        env = self._env(params)
        return terminates(outcome(env, state, views(env, state), broken=(False, False)))

    def action_space(self, params: Params = None) -> spaces.Space:
        env = self._env(params)
        if env.action_space.discrete:
            return spaces.Discrete(env.action_space.size)
        return spaces.Box(*jnp.array(action_bounds(env), env.dtype), (3,), env.dtype)

    def observation_space(self, params: Params = None) -> spaces.Box:
        low, high = observation_bounds(self._env(params))
        return spaces.Box(low, high, low.shape, low.dtype)

    def _env(self, params: Params) -> Env:
        return (params or self._params).env

    def _advance(self, key: Array | None, state: EnvState, action: object, params: Params) -> tuple:
        env = self._env(params)
        action = action if isinstance(action, tuple) else in_order(env.action_space, action)
        obs, state, reward, info = _step(env, key, state, env.action_space.as_array(action))
        if not self._transition_gradients_enabled:  # gymnax's default
            final = info["final_observation"]
            obs, state, info["final_observation"] = jax.lax.stop_gradient((obs, state, final))
        return obs, state, reward, info


@jit
def _reset(env: Env, key: Array) -> tuple[Array, EnvState]:
    state = env.begin(key)
    return env.observe(state), EnvState(**vars(state))


@jit
def _step(env: Env, key: Array | None, state: State, action: Array) -> tuple:
    state, timestep = env.step(state, action)
    info = {
        "terminated": timestep.terminated,
        "truncated": timestep.truncated,
        "final_observation": timestep.obs,
        "outcome": timestep.outcome,
        "terms": timestep.terms,
    }
    after = timestep.obs, EnvState(**vars(state))
    if key is not None:
        after = select(timestep.done, _reset(env, key), after)
    return *after, timestep.reward, info
