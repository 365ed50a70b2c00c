"""The environment as users call it: pure functions of a frozen pytree."""

from __future__ import annotations

import dataclasses
from typing import Unpack

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcombat._xla.programs import jit
from jaxcombat._xla.streams import Key
from jaxcombat.checks import look_up, name_of
from jaxcombat.env.match import Match, State, TimeStep
from jaxcombat.env.scenarios import SCENARIOS
from jaxcombat.env.settings import Settings, configure
from jaxcombat.game.fight import Fight, example_transition
from jaxcombat.game.flight import Airframe, Controls, Pair, Physics
from jaxcombat.game.memory import REWARD
from jaxcombat.game.rules import RULES, Outcome
from jaxcombat.game.step import views
from jaxcombat.parts.actions import ACTION_SPACES, ActionSpace
from jaxcombat.parts.observations import Observation, as_vector
from jaxcombat.parts.starts import as_pair
from jaxcombat.pilots.base import Told
from jaxcombat.uncertainty.deviations import synthetic


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Env(Match):
    """Made by `jaxcombat.make`. Its numbers are leaves; sizes and functions are static."""

    def reset(self, key: Key, start: Pair | None = None) -> tuple[State, TimeStep]:
        """Begin a fight, from the scenario's start or from a given (own, opponent)."""
        require_env(self)
        return _reset(self, key, None if start is None else as_pair(start, self.dtype))

    def step(self, state: State, action: ArrayLike | Controls) -> tuple[State, TimeStep]:
        """Take one decision. It never resets: see `step_and_reset`."""
        return _step(self, state, self.action_space.as_array(action), and_reset=False)

    def step_and_reset(self, state: State, action: ArrayLike | Controls) -> tuple[State, TimeStep]:
        """As `step`, but after an ending the state is that of a new fight.

        The timestep always keeps the final observation. `observe(state)` is the one to act on.
        """
        return _step(self, state, self.action_space.as_array(action), and_reset=True)

    def observe(self, state: State) -> Array:
        return as_vector(self.features(state))

    def view(self, state: State) -> Fight:
        """The true fight, from own's seat."""
        return views(self, state)[0]

    def replace(self, **settings: Unpack[Settings]) -> Env:
        """A copy with any of `make`'s settings changed. Changing numbers compiles nothing."""
        require_env(self)
        return configure(self, settings)

    @property
    def observation_names(self) -> tuple[str, ...]:
        return self.observation.names

    @property
    def term_names(self) -> list[str]:
        memory = jax.eval_shape(lambda: REWARD.init(self.reward, jax.random.key(0)))
        return list(jax.eval_shape(self.score, memory, example_transition(self.dtype))[1])

    @property
    def action_space(self) -> ActionSpace:
        return ACTION_SPACES[self.actions]

    def __repr__(self) -> str:
        return (
            f"Env({self.name!r}, opponent={name_of(self.opponent)!r}, "
            f"reward={name_of(self.reward)!r}, actions={self.actions!r}, "
            f"{len(self.observation_names)} features)"
        )


def make(name: str, **settings: Unpack[Settings]) -> Env:
    """A scenario's environment, with any of its settings changed."""
    scenario = dict(look_up("scenario", name, SCENARIOS))
    # These two are in place beforehand, since a user's rule and reward build on them.
    rule, observation = RULES[scenario["rule"]], Observation(scenario.pop("observation"))
    fields: dict = dict.fromkeys(field.name for field in dataclasses.fields(Env))
    fields |= {"name": name, "rule": rule, "observation": observation, "physics": Physics()}
    usual = {
        "physics": Physics(),
        "own_airframe": Airframe(),
        "opponent_airframe": Airframe(),
        "reward": "shaped",
        "deviations": synthetic(),
    }
    return configure(Env(**fields), {**usual, **scenario, **settings})


def require_env(env: object) -> None:
    if not isinstance(env, Env):
        raise TypeError(f"env must come from jaxcombat.make, but is {env!r}.")
    if type(env) is not Env:
        raise TypeError(
            f"{type(env).__name__} is a subclass of Env, whose methods training and rollouts would "
            "not call. Change the game by its parts instead: pass flight=, bounds=, rule=, reward= "
            "or observation= to jaxcombat.make."
        )


@jit
def _reset(env: Env, key: Key, start: Pair | None) -> tuple[State, TimeStep]:
    state, zero = env.begin(key, start=start), jnp.zeros((), env.dtype)
    terms = dict.fromkeys(env.term_names, zero)
    return state, TimeStep(env.observe(state), zero, terms, jnp.int32(Outcome.RUNNING))


@jit
def _step(env: Env, state: State, action: Array, and_reset: bool) -> tuple[State, TimeStep]:
    require_env(env)
    state, (turn, _) = env.play(state, [Told(action, env.actions)])
    timestep = env.timestep(state, turn)
    return env.restart(state, timestep.done) if and_reset else state, timestep
