"""A trained policy as a pilot."""

from typing import Any, NamedTuple

from flax import struct
from jax import Array

from jaxcombat._xla.streams import Key
from jaxcombat.game.fight import Fight
from jaxcombat.game.flight import Command
from jaxcombat.parts.actions import ACTION_SPACES
from jaxcombat.parts.observations import Observation, as_vector
from jaxcombat.pilots.base import BuiltIn


class PolicyMemory(NamedTuple):
    controller: object
    observation: object


class Policy(BuiltIn):
    """A controller with its own features and action decoder, so that it can fly anywhere.

    The controller is a pytree that maps one observation to one action, such as
    `jax.tree_util.Partial(network.apply, weights)`. One with a memory has `initial_memory()` and
    `step(memory, obs) -> (memory, action)` instead.
    """

    controller: Any
    observation: Observation
    actions: str = struct.field(pytree_node=False)

    def init(self, key: Key) -> PolicyMemory:
        memory = () if callable(self.controller) else self.controller.initial_memory()
        return PolicyMemory(memory, self.observation.init(key))

    def see(self, memory: PolicyMemory, fight: Fight) -> tuple[PolicyMemory, Array]:
        """The next memory and the observation. Call it once for each step."""
        seen, columns = self.observation.observe(memory.observation, fight)
        return memory._replace(observation=seen), as_vector(columns)

    def decide(self, memory: PolicyMemory, obs: Array) -> tuple[PolicyMemory, Array]:
        """The next memory and the action, as `env.step` takes it, for one observation."""
        if callable(self.controller):
            return memory, self.controller(obs)
        later, action = self.controller.step(memory.controller, obs)
        return memory._replace(controller=later), action

    def act(self, memory: PolicyMemory, key: Key, fight: Fight) -> tuple[PolicyMemory, Command]:
        memory, action = self.decide(*self.see(memory, fight))
        return memory, ACTION_SPACES[self.actions].decode(action, fight)

    def __repr__(self) -> str:
        return f"Policy({len(getattr(self.observation, 'names', ()))} features -> {self.actions})"
