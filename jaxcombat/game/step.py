"""The one step of the game. It takes a command for every seat, and knows nothing of who flies."""

import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxcombat._xla.hints import once
from jaxcombat._xla.numerics import select
from jaxcombat._xla.streams import Stream
from jaxcombat.game.fight import Fight, Transition, placement
from jaxcombat.game.flight import (
    LEVEL,
    Aircraft,
    Airframe,
    Command,
    Loads,
    Physics,
    RandomAirframe,
    integrate,
    settle,
)
from jaxcombat.game.memory import FLIGHT, RULE
from jaxcombat.game.rules import Rule, decide

SEATS = (0, 1)  # own's, and the opponent's


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Game:
    """All the rules. A part left at None changes nothing, and costs nothing."""

    rule: Rule
    physics: Physics
    own_airframe: Airframe | RandomAirframe
    opponent_airframe: Airframe | RandomAirframe
    own_flight: object  # from the loads commanded to those flown
    opponent_flight: object
    bounds: Callable[[Fight], Array] | None  # whether own may be where it is

    @property
    def dtype(self) -> jnp.dtype:
        """float32, or float64 if it was made with x64 on."""
        return jnp.result_type(self.physics.time_step)


class Seat(NamedTuple):
    """One aircraft, and all that the rules remember about it."""

    aircraft: Aircraft
    loads: Loads  # flown in the last step
    locked: Array  # [] int32, steps in a row for which it has been held in a lock
    health: Array | None  # [], under a user's rule; otherwise it follows from `locked`
    flight_memory: object
    rule_memory: object


class Use(enum.IntEnum):
    """Who draws from an episode's stream. The numbers are part of every scenario."""

    START = 0
    PILOT = 1  # and 2 for the second seat
    DEVIATIONS = 3
    NEXT_EPISODE = 4
    AIRFRAME = 5  # and 6 for the second seat
    SENSOR = 7
    FLIGHT = 8
    RULE = 9
    REWARD = 10


_USES = 16  # with room for more


def draws(episode: Stream, use: Use, seat: int = 0, step: Array | int = -1) -> Stream:
    """A seat's stream for one use: at one step, or else for the whole episode."""
    number = (step + 1) * _USES + use.value
    if use in (Use.PILOT, Use.AIRFRAME):
        return episode.child(number + seat)
    return episode.child(number).child(seat - 1) if seat else episode.child(number)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class World:
    """All that the rules change. Nothing derived is kept."""

    seats: tuple[Seat, ...]
    step: Array  # [] int32, decisions taken so far
    stream: Stream  # this episode's randomness

    def with_seats(self, **columns: Sequence) -> Self:
        """With some of `Seat`'s fields replaced, from a value for each seat."""
        seats = (
            seat._replace(**{name: values[index] for name, values in columns.items()})
            for index, seat in enumerate(self.seats)
        )
        return dataclasses.replace(self, seats=tuple(seats))


AnyWorld = TypeVar("AnyWorld", bound=World)


def begin(game: Game, stream: Stream, aircraft: Sequence[Aircraft]) -> World:
    zero, level = jnp.zeros((), jnp.int32), Loads(*(jnp.asarray(n, game.dtype) for n in LEVEL))
    health = None if game.rule.referee is None else jnp.ones((), game.dtype)

    def seated(seat: int, airframe: Airframe) -> Seat:
        flight = FLIGHT.init(_flights(game)[seat], draws(stream, Use.FLIGHT, seat))
        rule = RULE.init(game.rule.referee, draws(stream, Use.RULE, seat))
        return Seat(settle(aircraft[seat], airframe), level, zero, health, flight, rule)

    return World(tuple(map(seated, SEATS, _airframes(game, stream))), zero, stream)


def views(game: Game, world: World) -> tuple[Fight, ...]:
    """The true fight from each seat."""
    (own, opponent), airframes = world.seats, _airframes(game, world.stream)
    fight = Fight(
        **placement(own.aircraft, opponent.aircraft),
        own_loads=own.loads,
        opponent_loads=opponent.loads,
        own_lock=opponent.locked,
        opponent_lock=own.locked,
        own_health=_health(game, own),
        opponent_health=_health(game, opponent),
        step=world.step,
        rule=game.rule.replace(referee=None),
        physics=game.physics,
        own_airframe=airframes[0],
        opponent_airframe=airframes[1],
    )
    return fight, fight.swapped()


def step(
    game: Game,
    world: AnyWorld,
    commands: Sequence[Command],
    deviations: Sequence[Aircraft | None] = (None, None),
) -> tuple[AnyWorld, tuple[Transition, ...]]:
    """One decision, and each seat's view of it. All go through the same code."""
    before = views(game, world)
    moves = map(_move, _flights(game), world.seats, before, commands, deviations)
    seats, broken = zip(*moves, strict=True)
    return adjudicate(game, before[0], dataclasses.replace(world, seats=seats), broken)


def adjudicate(
    game: Game, before: Fight, moved: AnyWorld, broken: Sequence[Array | bool]
) -> tuple[AnyWorld, tuple[Transition, ...]]:
    """The rest of a step, once the aircraft have moved."""
    world = _judged(game, dataclasses.replace(moved, step=moved.step + 1))
    after = views(game, world)
    transition = Transition.between(before, after[0], outcome(game, world, after, broken))
    return world, (transition, transition.swapped())


def outcome(
    game: Game, world: World, fights: Sequence[Fight], broken: Sequence[Array | bool]
) -> Array:
    """How the fight stands for the first seat."""

    def is_beaten(seat: Seat) -> Array:
        return seat.locked >= game.rule.lock_steps if seat.health is None else seat.health <= 0

    def has_crashed(fight: Fight, is_broken: Array | bool) -> Array:
        is_down = is_broken | ~jnp.greater(fight.own.z, 0)
        return is_down if game.bounds is None else is_down | ~game.bounds(fight)

    beaten, crashed = list(map(is_beaten, world.seats)), list(map(has_crashed, fights, broken))
    return once(decide(beaten, crashed, world.step >= game.rule.episode_steps))


def _move(
    flight: object, seat: Seat, fight: Fight, command: Command, deviation: Aircraft | None
) -> tuple[Seat, Array]:
    """Fly one aircraft. Also returns whether its loads were no numbers."""
    loads, is_broken = _mended(command.limited(fight.own_airframe), fight.dtype)
    if flight is not None:
        memory, loads = FLIGHT.call(flight, seat.flight_memory, fight, loads)
        loads, has_failed = _mended(loads, fight.dtype)
        seat, is_broken = seat._replace(flight_memory=memory), is_broken | has_failed
    moved = integrate(fight.own, fight.own_attitude, loads, fight.physics)
    moved = settle(moved if deviation is None else moved.plus(deviation), fight.own_airframe)
    return seat._replace(aircraft=moved, loads=loads), is_broken


def _mended(loads: Loads, dtype: jnp.dtype) -> tuple[Loads, Array]:
    """Loads that are not finite count as a crash. They can never win, and leave no NaN behind."""
    nx, sideways, upward = once([jnp.asarray(load, dtype) for load in loads])
    is_broken = once(~jnp.isfinite(nx + sideways + upward))
    return select(is_broken, Loads(0.0, 0.0, 0.0), Loads(nx, sideways, upward)), is_broken


def _judged(game: Game, world: AnyWorld) -> AnyWorld:
    """Count the locks where the aircraft now are, and then ask a user's rule."""
    held = [
        once(jnp.where(game.rule.locks(fight.geometry), fight.own_lock + 1, 0))
        for fight in views(game, world)
    ]
    world = world.with_seats(locked=held[::-1])  # a counter belongs to the one that is locked
    if game.rule.referee is None:
        return world
    verdicts = (
        RULE.call(game.rule.referee, seat.rule_memory, fight)
        for seat, fight in zip(world.seats, views(game, world), strict=True)
    )
    memories, healths = zip(*verdicts, strict=True)
    healths = tuple(jnp.where(health > 0, jnp.minimum(health, 1), 0) for health in healths)
    return world.with_seats(rule_memory=memories, health=healths)


def _health(game: Game, seat: Seat) -> Array:
    if seat.health is None:
        return 1 - seat.locked.astype(game.dtype) / game.rule.lock_steps
    return seat.health


def _flights(game: Game) -> tuple[object, ...]:
    return game.own_flight, game.opponent_flight


def _airframes(game: Game, episode: Stream) -> list[Airframe]:
    """This episode's. Drawing them again at each step costs less than carrying them."""
    return [
        limits if isinstance(limits, Airframe) else limits.draw(draws(episode, Use.AIRFRAME, seat))
        for seat, limits in enumerate((game.own_airframe, game.opponent_airframe))
    ]
