"""The pilot protocol, and the two pilots that only wrap others."""

from typing import Any

import jax
from flax import struct

from jaxcombat._xla.snapshot import Snapshot
from jaxcombat._xla.streams import Key, Stream
from jaxcombat.game.fight import Fight
from jaxcombat.game.flight import Command, Loads, Number

Memory = Any  # any pytree of arrays


class Pilot(struct.PyTreeNode):
    """Users' own pilots need no base class: only these two methods, or one plain function."""

    def init(self, key: Key) -> Memory:
        """The memory at the start of a fight."""
        return ()

    def act(self, memory: Memory, key: Key, fight: Fight) -> tuple[Memory, Command]:
        raise NotImplementedError

    @property
    def name(self) -> str:
        return type(self).__name__.lower()


class UserPilot(Pilot):
    """A user's function or object, traced."""

    traced_init: Snapshot
    traced_act: Snapshot

    def init(self, key: Key) -> Memory:
        return self.traced_init(Stream.of(key))

    def act(self, memory: Memory, key: Key, fight: Fight) -> tuple[Memory, Command]:
        return self.traced_act(memory, Stream.of(key), fight)

    @property
    def name(self) -> str:
        return self.traced_act.name


class Switch(Pilot):
    """One of several pilots. The choice is a leaf, so changing it compiles nothing."""

    pilots: tuple[Pilot, ...]
    choice: Number  # [] int32; while a batch of fights shares it, only the chosen pilot runs

    def init(self, key: Key) -> Memory:
        return tuple(pilot.init(key) for pilot in self.pilots)

    def act(self, memory: Memory, key: Key, fight: Fight) -> tuple[Memory, Command]:
        def flown_by(index: int) -> tuple[Memory, Loads]:
            changed, command = self.pilots[index].act(memory[index], key, fight)
            memories = (*memory[:index], changed, *memory[index + 1 :])
            return memories, command.limited(fight.own_airframe)

        branches = [lambda index=index: flown_by(index) for index in range(len(self.pilots))]
        return jax.lax.switch(self.choice, branches)
