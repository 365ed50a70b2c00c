"""Pilots that try out commands in their heads before they choose."""

import math

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat._xla.hints import map_candidates, once
from jaxcombat._xla.numerics import Number, select
from jaxcombat._xla.streams import Key, Stream
from jaxcombat.game.fight import Fight
from jaxcombat.game.flight import Attitude, Loads, Physics, integrate, settle
from jaxcombat.parts.actions import Manoeuvre, continuous, manoeuvre
from jaxcombat.parts.protocols import Memory
from jaxcombat.pilots.base import BuiltIn


def look_ahead(fight: Fight, loads: Loads, seconds: Number, steps: int) -> Array:
    """Score the situation after holding `loads` against an opponent that flies straight."""
    physics = Physics(seconds / steps, fight.physics.gravity)
    loads = once(loads.limited(fight.own_airframe))
    own, attitude = fight.own, fight.own_attitude
    for _ in range(steps):
        own = settle(integrate(own, attitude, loads, physics), fight.own_airframe)
        attitude = Attitude.of(own)
    return _score(fight.moved_to(own, once(fight.opponent.ahead(fight.opponent_attitude, seconds))))


def _score(fight: Fight) -> Array:
    own, rule = fight.own, fight.rule
    distance, ata, aspect = fight.geometry
    locks = rule.locks(fight.geometry).astype(ata.dtype) - rule.locks(fight.geometry.swapped())
    # The depth counts too, so that it still pulls out when every choice is unsafe.
    depth = jnp.maximum(1000 - own.z - 5 * own.speed * fight.own_attitude.sin_pitch, 0)
    danger = 5 * ((own.z > 12_000) | (depth > 0)) + depth / 200
    out_of_range = jnp.maximum(distance / rule.range - 1, 0)
    return 1 - (ata + aspect) / math.pi + 2 * locks - 0.1 * out_of_range - danger


class Greedy(BuiltIn):
    """Flies the best of the seven manoeuvres."""

    seconds: Number = 0.5  # for which it imagines holding each

    def act(self, memory: Memory, key: Key, fight: Fight) -> tuple[Memory, Loads]:
        scores = map_candidates(Greedy._score, jnp.arange(len(Manoeuvre)), self, fight)
        return memory, manoeuvre(jnp.argmax(scores), fight)

    def _score(self, fight: Fight, index: Array) -> Array:
        return look_ahead(fight, manoeuvre(index, fight), self.seconds, steps=2)


Genes = tuple[Array, ...]  # a continuous action: throttle, sideways load and upward load


class Genetic(BuiltIn):
    """Evolves a continuous action anew at every decision.

    Each stage is written for one member, and with `where` in place of sorting and indexing, so
    that a batch of fights runs it in vector instructions.
    """

    seconds: Number = 1.0  # for which it imagines holding each candidate
    mutation: Number = 0.8  # the largest change of a gene
    population: int = struct.field(pytree_node=False, default=24)
    generations: int = struct.field(pytree_node=False, default=4)

    def act(self, memory: Memory, key: Key, fight: Fight) -> tuple[Memory, Loads]:
        stream, members = Stream.of(key), jnp.arange(self.population)
        places = jnp.arange(max(self.population // 4, 1))

        def generation(parents: Genes, number: Array) -> tuple[Genes, None]:
            context = self, stream.child(number), number == 0, _apart(parents)
            genes = map_candidates(Genetic._child, members, *context)
            scores = map_candidates(Genetic._fitness, genes, self, fight)
            # Selection: the best quarter, best first, are the next parents.
            ranks = map_candidates(_rank, (scores, members), list(scores))
            return map_candidates(_ranked_at, places, list(ranks), _apart(genes)), None

        nobody: Genes = (jnp.zeros_like(fight.own.z, shape=places.shape),) * 3
        parents, _ = jax.lax.scan(generation, nobody, jnp.arange(self.generations))
        return memory, continuous((gene[0] for gene in parents), fight)

    def _child(self, stream: Stream, is_first: Array, parents: list[Genes], member: Array) -> Genes:
        draw = 8 * member
        mother, father = (_pick(stream.integer(draw + i, len(parents)), parents) for i in (0, 1))

        def gene(index: int) -> Array:
            noise = stream.uniform(draw + 2 + index, -1.0, 1.0)
            crossed = jnp.where(
                stream.uniform(draw + 5 + index) < 0.5, mother[index], father[index]
            )
            mutated = jnp.clip(crossed + self.mutation * noise, -1.0, 1.0)
            # Elitism: the fittest lives on unchanged.
            bred = jnp.where(member == 0, parents[0][index], mutated)
            return jnp.where(is_first, noise, bred)

        return gene(0), gene(1), gene(2)

    def _fitness(self, fight: Fight, genes: Genes) -> Array:
        return look_ahead(fight, continuous(genes, fight), self.seconds, steps=4)


def _apart(genes: Genes) -> list[Genes]:
    """From one array per gene to one tuple per member."""
    return list(zip(*genes, strict=True))


def _pick(index: Array, options: list[Genes]) -> Genes:
    return _ranked_at(list(range(len(options))), options, index)


def _rank(scores: list[Array], entry: tuple[Array, Array]) -> Array:
    """How many members beat this one. Of two that tie, the earlier wins."""
    score, member = entry
    beaten = (
        jnp.where(i < member, other >= score, other > score) for i, other in enumerate(scores)
    )
    return sum(beaten, jnp.int32(0))


def _ranked_at(ranks: list, members: list[Genes], place: Array) -> Genes:
    found = members[0]
    for rank, genes in zip(ranks[1:], members[1:], strict=True):
        found = select(rank == place, genes, found)
    return found
