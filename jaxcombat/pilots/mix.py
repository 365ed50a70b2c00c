"""Pilots that choose among other pilots."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jaxcombat._xla.numerics import select
from jaxcombat._xla.streams import Key, Stream
from jaxcombat.game.fight import Fight
from jaxcombat.game.flight import Command, Loads
from jaxcombat.parts.actions import ACTION_SPACES
from jaxcombat.pilots.base import BuiltIn
from jaxcombat.pilots.policy import Policy, PolicyMemory


def _draw(stream: Stream, weights: Array) -> Array:
    """An index, with odds in proportion to `weights`."""
    ends, index = jnp.int32(0), jnp.int32(0)
    point = stream.uniform(0) * sum(weights)
    for weight in weights[:-1]:  # unrolled, so that a batch of fights stays elementwise
        ends += weight
        index += point >= ends
    return index


class Mix(BuiltIn):
    """One of several pilots, drawn for each episode. In a batch all run, and one is obeyed."""

    pilots: tuple
    weights: Array = None  # type: ignore[assignment]  # [pilots], their odds; None for even ones

    def init(self, key: Key) -> tuple[Array, tuple]:
        stream = Stream.of(key)
        memories = tuple(pilot.init(stream.child(0)) for pilot in self.pilots)
        return _draw(stream, self.weights), memories

    def act(self, memory: tuple[Array, tuple], key: Key, fight: Fight) -> tuple[tuple, Loads]:
        choice, memories = memory
        answers = [p.act(own, key, fight) for p, own in zip(self.pilots, memories, strict=True)]
        chosen, *others = (command.limited(fight.own_airframe) for _, command in answers)
        for index, loads in enumerate(others, 1):
            chosen = select(choice == index, loads, chosen)
        return (choice, tuple(own for own, _ in answers)), chosen

    @property
    def name(self) -> str:
        return ",".join(pilot.name for pilot in self.pilots)


class Switch(BuiltIn):
    """One of several pilots. The choice is a leaf, so changing it compiles nothing."""

    pilots: tuple
    choice: Array  # [] int32; while a batch of fights shares it, only the chosen pilot runs

    def init(self, key: Key) -> tuple:
        return tuple(pilot.init(key) for pilot in self.pilots)

    def act(self, memory: tuple, key: Key, fight: Fight) -> tuple[tuple, Loads]:
        def flown_by(index: int) -> tuple[tuple, Loads]:
            changed, command = self.pilots[index].act(memory[index], key, fight)
            memories = (*memory[:index], changed, *memory[index + 1 :])
            return memories, command.limited(fight.own_airframe)

        branches = [functools.partial(flown_by, index) for index in range(len(self.pilots))]
        return jax.lax.switch(self.choice, branches)


class Versions(BuiltIn):
    """One of several policies that differ only in their weights, drawn for each episode."""

    stacked: Policy  # its controller's leaves are [versions, ...]
    weights: Array  # [versions], their odds
    count: Array  # [] int32; only this many, from the first, are in use

    def version(self, index: Array | int) -> Policy:
        controller = jax.tree.map(lambda leaf: leaf[index], self.stacked.controller)
        return self.stacked.replace(controller=controller)

    def init(self, key: Key) -> tuple[Array, PolicyMemory]:
        return _draw(Stream.of(key), self.weights), self.version(0).init(key)

    def act(
        self, memory: tuple[Array, PolicyMemory], key: Key, fight: Fight
    ) -> tuple[tuple, Command]:
        choice, seen = memory[0], self.stacked.see(memory[1], fight)

        # Giving each fight its own weights would turn matrix products into slow look-ups.
        def consider(index: Array, chosen: tuple) -> tuple:
            return select(index == choice, self.version(index).decide(*seen), chosen)

        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(self.version(0).decide, *seen))
        after, action = jax.lax.fori_loop(0, self.count, consider, nothing)
        return (choice, after), ACTION_SPACES[self.stacked.actions].decode(action, fight)
