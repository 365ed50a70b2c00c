"""Pilots that try out commands in their heads before they choose."""

import math

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat.sim.actions import Manoeuvre, continuous, manoeuvre
from jaxcombat.sim.fight import Fight
from jaxcombat.sim.flight import Aircraft, Attitude, Loads, Number, Physics, integrate, settle
from jaxcombat.sim.fusion import once
from jaxcombat.sim.pilots.protocol import Memory, Pilot
from jaxcombat.sim.streams import Key, Stream


def look_ahead(fight: Fight, loads: Loads, seconds: Number, steps: int) -> Array:
    """Score the situation after holding `loads` against an opponent that flies straight."""
    physics = Physics(seconds / steps, fight.physics.gravity)
    loads = once(loads.limited(fight.own_airframe))
    own, attitude = fight.own, fight.own_attitude
    for _ in range(steps):
        own = settle(integrate(own, attitude, loads, physics), fight.own_airframe)
        attitude = Attitude.of(own)
    course = Aircraft(*fight.opponent_attitude.direction, 0.0, 0.0, 0.0)
    return _score(fight.moved_to(own, once(fight.opponent.plus(course, seconds * fight.opponent.speed))))


def _score(fight: Fight) -> Array:
    own, rule = fight.own, fight.rule
    distance, ata, aspect = fight.geometry
    locks = rule.locks(fight.geometry).astype(ata.dtype) - rule.locks(fight.geometry.swapped())
    unsafe = (own.z > 12_000) | (own.z + 5 * own.speed * fight.own_attitude.sin_pitch < 1000)
    out_of_range = jnp.maximum(distance / rule.range - 1, 0)
    return once(1 - (ata + aspect) / math.pi + 2 * locks - 0.1 * out_of_range - 5 * unsafe)


class Greedy(Pilot):
    """Flies the best of the seven manoeuvres."""

    seconds: Number = 0.5  # for which it imagines holding each

    def act(self, memory: Memory, key: Key, fight: Fight) -> tuple[Memory, Loads]:
        def score(index: Array) -> Array:
            return look_ahead(fight, manoeuvre(index, fight), self.seconds, steps=2)

        best = jnp.argmax(jax.vmap(score)(jnp.arange(len(Manoeuvre))))
        return memory, manoeuvre(best, fight)


class Genetic(Pilot):
    """Evolves a continuous action anew at every decision."""

    seconds: Number = 1.0  # for which it imagines holding each candidate
    mutation: Number = 0.35  # the largest change of a gene
    population: int = struct.field(pytree_node=False, default=24)
    generations: int = struct.field(pytree_node=False, default=4)

    def act(self, memory: Memory, key: Key, fight: Fight) -> tuple[Memory, Loads]:
        stream = Stream.of(key)

        def fitness(genes: Array) -> Array:
            return look_ahead(fight, continuous(genes, fight), self.seconds, steps=4)

        def generation(genes: Array, number: Array) -> tuple[Array, None]:
            scores = jax.vmap(fitness, in_axes=1)(genes)
            return self._breed(stream.child(number), genes, scores), None

        first = stream.uniform(self._draws, -1.0, 1.0).astype(fight.own.z.dtype)
        last, _ = jax.lax.scan(generation, first, jnp.arange(self.generations))
        return memory, continuous(last[:, 0], fight)

    @property
    def _draws(self) -> Array:
        """A draw's number for each gene: [3, population]."""
        return jnp.arange(3 * self.population).reshape(3, self.population)

    def _breed(self, stream: Stream, genes: Array, scores: Array) -> Array:
        """The next generation, [3, population], with the fittest of this one first."""
        draws, members = self._draws, jnp.arange(self.population)
        # Selection: the best quarter are the parents.
        parent_count = max(self.population // 4, 1)
        _, fittest = jax.lax.top_k(scores, parent_count)
        parents = genes[:, fittest]
        # Crossover: each child has two parents, and takes each gene from one of them.
        mother, father = stream.integer(draws[:2], parent_count)
        from_mother = stream.uniform(draws + draws.size) < 0.5
        children = jnp.where(from_mother, parents[:, mother], parents[:, father])
        # Mutation.
        change = stream.uniform(draws + 2 * draws.size, -self.mutation, self.mutation)
        children = jnp.clip(children + change, -1.0, 1.0)
        # Elitism: the fittest lives on unchanged.
        return jnp.where(members == 0, parents[:, :1], children)
