"""What the training loop asks of a learner. The built-in ones use nothing more."""

from typing import NamedTuple, Protocol, TypeVar

import jax.numpy as jnp
from jax import Array

Metrics = dict[str, Array]
State = TypeVar("State")


class Task(NamedTuple):
    """The sizes of a problem, as plain Python values."""

    num_envs: int
    observation_size: int
    action_size: int  # numbers in an action, or choices if discrete
    discrete: bool = False
    actions: str = "continuous"  # the action space's name

    def blank(self) -> "Experience":
        """Zeros in the shape of one step's experience."""
        number, flag = jnp.zeros(self.num_envs), jnp.zeros(self.num_envs, bool)
        obs = jnp.zeros((self.num_envs, self.observation_size))
        shape = (self.num_envs,) if self.discrete else (self.num_envs, self.action_size)
        action = jnp.zeros(shape, jnp.int32 if self.discrete else float)
        return Experience(obs, action, number, obs, flag, flag)


class Experience(NamedTuple):
    """One step of every environment."""

    obs: Array  # [num_envs, observation_size]
    action: Array  # [num_envs, action_size], or [num_envs] int32 if discrete
    reward: Array  # [num_envs]
    next_obs: Array  # [num_envs, observation_size]; at an ending the final one, not the reset's
    terminated: Array  # [num_envs] bool: nothing follows, so do not bootstrap
    truncated: Array  # [num_envs] bool: the clock ran out, so bootstrap from next_obs

    @property
    def done(self) -> Array:
        return self.terminated | self.truncated


class Agent(Protocol[State]):
    """Four pure functions of a state, which is any pytree of arrays.

    Three more methods are optional. `configure(task)` returns the agent with its open sizes filled
    in, or raises if it cannot learn the task. `problem(state)` returns a message if training
    should stop. `value(state)` is like `policy`, but gives the return expected after an
    observation, for an adversary to lower.
    """

    def init(self, key: Array, task: Task) -> State:
        """The first state."""

    def act(self, state: State, key: Array, obs: Array) -> tuple[State, Array]:
        """Exploring actions for all environments."""

    def update(self, state: State, key: Array, experience: Experience) -> tuple[State, Metrics]:
        """Learn from the step that followed `act`.

        The metrics are scalars. "updates", if present, counts the learning steps taken.
        """

    def policy(self, state: State) -> object:
        """A pytree that maps one observation to one action, with no exploration.

        Without memory: a callable, such as `jax.tree_util.Partial(network.apply, weights)`.
        With memory: one with `initial_memory()` and `step(memory, obs) -> (memory, action)`.
        """
