"""gymnax's interface: pure functions of a key, a state and parameters."""

import dataclasses
from typing import Any

import jax
from gymnax.environments import environment, spaces
from jax import Array

from jaxcombat._xla.numerics import select
from jaxcombat._xla.programs import jit
from jaxcombat.adapters.common import OBSERVATION_LIMIT, action_bounds, as_env
from jaxcombat.env.env import Env
from jaxcombat.env.match import State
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
    def max_steps_in_episode(self) -> Any:
        return self.env.rule.episode_steps

    def __deepcopy__(self, memo: dict) -> "EnvParams":
        """rejax copies its settings deeply. Nothing here changes, and a traced part refuses."""
        return self

    def replace(self, **settings: Any) -> "EnvParams":
        """Takes any of `jaxcombat.make`'s settings, and gymnax's `max_steps_in_episode`."""
        names = {"max_steps_in_episode": "episode_steps"}
        return EnvParams(self.env.replace(**{names.get(n, n): v for n, v in settings.items()}))


class GymnaxEnv(environment.Environment):
    """A reset's key decides its whole episode, so `step` uses its key only to begin the next.

    With `legacy_step`, `step` returns the five values of gymnax 0.0.9, as rejax expects.
    """

    _supports_transition_gradients = True
    _transition_gradients_enabled = False

    def __init__(self, env: Env | str, legacy_step: bool = False, **settings: Any) -> None:
        self._params, self.legacy_step = EnvParams(as_env(env, settings)), legacy_step

    @property
    def default_params(self) -> Any:
        return self._params

    @property
    def name(self) -> str:
        return f"jaxcombat/{self._params.env.name}"

    @property
    def num_actions(self) -> int:
        return self._params.env.action_space.size

    # The inherited `reset` and `step` would compile again for each adapter, and split a key for
    # each fight at each step, which costs more than the physics.

    def reset(self, key: Array, params: Any = None) -> tuple[Array, EnvState]:
        return _reset(self._env(params), key)

    reset_env = reset

    def step(self, key: Array, state: EnvState, action: Any, params: Any = None) -> Any:
        obs, state, reward, info = self._advance(key, state, action, params)
        terminated, truncated = info["terminated"], info["truncated"]
        if self.legacy_step:
            return obs, state, reward, terminated | truncated, info
        return obs, state, reward, terminated, truncated, info

    def step_env(self, key: Array, state: EnvState, action: Any, params: Any) -> Any:
        """A step with no reset."""
        obs, state, reward, info = self._advance(None, state, action, params)
        done = info["terminated"] | (info["truncated"] & self.legacy_step)
        return obs, state, reward, done, info

    def get_obs(self, state: EnvState, params: Any = None, key: Any = None) -> Array:
        return self._env(params).observe(state)

    def is_terminated(self, state: EnvState, params: Any) -> Array:
        """As far as a state shows it: the crash that a NaN action counts as leaves no trace."""
        env = self._env(params)
        return terminates(outcome(env, state, views(env, state), broken=(False, False)))

    def action_space(self, params: Any = None) -> spaces.Space:
        env = self._env(params)
        if env.action_space.discrete:
            return spaces.Discrete(env.action_space.size)
        return spaces.Box(*action_bounds(env, env.own_airframe), env.action_space.shape, env.dtype)

    def observation_space(self, params: Any = None) -> spaces.Box:
        env = self._env(params)
        shape = (len(env.observation_names),)
        return spaces.Box(-OBSERVATION_LIMIT, OBSERVATION_LIMIT, shape, env.dtype)

    def _env(self, params: EnvParams | None) -> Env:
        return (params or self._params).env

    def _advance(self, key: Array | None, state: EnvState, action: Any, params: Any) -> Any:
        env = self._env(params)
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
def _step(env: Env, key: Array | None, state: State, action: Array) -> Any:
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
