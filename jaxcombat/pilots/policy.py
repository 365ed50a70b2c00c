"""A trained policy as a pilot."""

from typing import Any, Protocol

from flax import struct
from jax import Array

from jaxcombat._xla.streams import Key
from jaxcombat.game.fight import Fight
from jaxcombat.game.flight import Command
from jaxcombat.parts.actions import ACTION_SPACES
from jaxcombat.parts.observations import Observation
from jaxcombat.pilots.protocol import Memory, Pilot


class Controller(Protocol):
    """What a learner produces: a pytree that maps one observation to one action.

    Without memory it is a callable, such as `jax.tree_util.Partial(network.apply, weights)`.
    With memory it has `initial_memory()` and `step(memory, obs) -> (memory, action)` instead.
    """

    def __call__(self, obs: Array) -> Array: ...


class Policy(Pilot):
    """A controller with its own features and action decoder, so that it can fly anywhere."""

    controller: Any
    observation: Observation
    actions: str = struct.field(pytree_node=False)

    def init(self, key: Key) -> Memory:
        return () if callable(self.controller) else self.controller.initial_memory()

    def decide(self, memory: Memory, obs: Array) -> tuple[Memory, Array]:
        """The next memory and the action, as `env.step` takes it, for one observation."""
        if callable(self.controller):
            return memory, self.controller(obs)
        return self.controller.step(memory, obs)

    def act(self, memory: Memory, key: Key, fight: Fight) -> tuple[Memory, Command]:
        memory, action = self.decide(memory, self.observation(fight))
        return memory, ACTION_SPACES[self.actions].decode(action, fight)

    def __repr__(self) -> str:
        return f"Policy({len(self.observation.names)} features -> {self.actions})"
