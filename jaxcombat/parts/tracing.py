"""Users' own parts, traced and checked as they are handed in."""

import collections
import functools
from collections.abc import Callable, Mapping
from typing import NoReturn, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import DTypeLike

from jaxcombat._xla.snapshot import Snapshot, snapshot, strongly_typed
from jaxcombat._xla.streams import Key, Stream
from jaxcombat.game.fight import Fight, example_transition
from jaxcombat.game.flight import Aircraft, Command, Controls, Loads, Pair
from jaxcombat.game.memory import FLIGHT, OBSERVATION, PILOT, REWARD, RULE, Role
from jaxcombat.parts.protocols import Memory
from jaxcombat.parts.starts import as_pair

Numbers = TypeVar("Numbers", Aircraft, Controls, Loads)
Check = Callable[[object, DTypeLike], object]  # takes a part's result, and returns it in order

_STREAM = Stream._make([jax.ShapeDtypeStruct((), jnp.uint32)] * 2)


class Traced(struct.PyTreeNode):
    """A user's part with a memory. One without is a bare `Snapshot`."""

    first: Snapshot
    later: Snapshot

    def init(self, key: Key) -> object:
        return self.first(Stream.of(key))

    def act(self, memory: Memory, key: Key, fight: Fight) -> tuple[Memory, Command]:
        return self.later(memory, Stream.of(key), fight)

    def _call(self, memory: Memory, *arguments: object) -> tuple:
        return self.later(memory, *arguments)

    score = observe = respond = judge = _call

    @property
    def name(self) -> str:
        return self.later.name


class TracedLaw(struct.PyTreeNode):
    """A user's object with a `draw` as `Deviations` has."""

    traced: Snapshot

    def draw(self, episode_key: Key, step_key: Key, fight: Fight) -> Pair:
        return self.traced(Stream.of(episode_key), Stream.of(step_key), fight)

    @property
    def name(self) -> str:
        return self.traced.name


class Absent(struct.PyTreeNode):
    """Stands in for a user's part that a loaded run lacks, and says so if used."""

    message: str = struct.field(pytree_node=False)
    name = "absent"

    def init(self, *arguments: object) -> NoReturn:
        raise ValueError(self.message)

    __call__ = act = draw = init


def is_traced_part(part: object) -> bool:
    return isinstance(part, Snapshot | Traced | TracedLaw | Absent)


def pilot(part: object, dtype: DTypeLike) -> Traced:
    examples = _STREAM, example_transition(dtype).before
    return _with_memory(PILOT, part, _command, dtype, examples)


def reward(part: object, dtype: DTypeLike) -> Snapshot | Traced:
    return _either(REWARD, part, _terms, dtype, example_transition(dtype))


def observation(part: object, dtype: DTypeLike) -> Snapshot | Traced:
    return _either(OBSERVATION, part, _features, dtype, example_transition(dtype).before)


def flight(part: object, dtype: DTypeLike) -> Snapshot | Traced:
    fight = example_transition(dtype).before
    return _either(FLIGHT, part, _loads, dtype, fight, fight.own_loads)


def referee(part: object, dtype: DTypeLike) -> Snapshot | Traced:
    return _either(RULE, part, _number, dtype, example_transition(dtype).before)


def bounds(part: object, dtype: DTypeLike) -> Snapshot:
    return _plain("bounds", part, _truth, dtype, example_transition(dtype).before)


def start(part: object, dtype: DTypeLike) -> Snapshot:
    return _plain("start", part, as_pair, dtype, _STREAM)


def value(part: object, dtype: DTypeLike, features: int) -> Snapshot:
    obs = jax.ShapeDtypeStruct((features,), dtype)
    return _plain("adversary's value", part, _number, dtype, obs)


def law(part: object, dtype: DTypeLike) -> TracedLaw:
    examples = _STREAM, _STREAM, example_transition(dtype).before
    return TracedLaw(snapshot("deviations", part, functools.partial(_draw, dtype), *examples))


def _plain(role: str, part: object, check: Check, dtype: DTypeLike, *examples: object) -> Snapshot:
    if not callable(part):
        raise TypeError(f"The {role} must be a function, not {part!r}.")
    return snapshot(role, part, functools.partial(_call_plain, check, dtype), *examples)


def _either(
    role: Role, part: object, check: Check, dtype: DTypeLike, *examples: object
) -> Snapshot | Traced:
    # A sum of rewards has both forms, and needs a memory only if one of them does.
    is_function = callable(part) and not isinstance(part, type)
    if is_function and not (role.has_memory(part) and jax.tree.leaves(_first(role, part).shapes)):
        return _plain(role.name, part, check, dtype, *examples)
    return _with_memory(role, part, check, dtype, examples)


def _with_memory(
    role: Role, part: object, check: Check, dtype: DTypeLike, examples: tuple
) -> Traced:
    if isinstance(part, type):
        raise TypeError(f"Pass an instance as the {role.name}, as in {part.__name__}().")
    if not callable(part) and not role.has_memory(part):
        raise TypeError(
            f"A {role.name} is a built-in's name or a function, or an object with init and "
            f"{role.method}, not {type(part).__name__}."
        )
    first, call = _first(role, part), functools.partial(_call_with_memory, role, check, dtype)
    return Traced(first, snapshot(role.name, part, call, first.shapes, *examples))


def _first(role: Role, part: object) -> Snapshot:
    return snapshot(role.name, part, functools.partial(_init, role), _STREAM)


# These run while a part is traced. They stand at the top level so that they can be pickled.


def _with_keys(arguments: tuple) -> list:
    return [each.key if isinstance(each, Stream) else each for each in arguments]


def _init(role: Role, part: object, stream: Stream) -> object:
    return jax.tree.map(strongly_typed, role.init(part, stream.key))


def _call_plain(check: Check, dtype: DTypeLike, part: Callable, *arguments: object) -> object:
    return check(part(*_with_keys(arguments)), dtype)


def _call_with_memory(
    role: Role, check: Check, dtype: DTypeLike, part: object, old: object, *arguments: object
) -> tuple:
    answer = role.call(part, old, *_with_keys(arguments))
    if type(answer) is not tuple or len(answer) != 2:
        raise TypeError(f"{role.method} must return (memory, its result).")
    if len({jax.tree.structure(answer[0]), jax.tree.structure(old)}) > 1:
        raise ValueError(f"{role.method} must return a memory of the same structure as init does.")
    return jax.tree.map(functools.partial(_like, role), answer[0], old), check(answer[1], dtype)


def _like(role: Role, new: Array, old: Array) -> Array:
    """The new memory in the type of the old, which a loop must keep."""
    new = jnp.asarray(new)
    if new.shape != old.shape or (
        new.dtype != old.dtype and not jnp.can_cast(new.dtype, old.dtype, "same_kind")
    ):
        raise ValueError(
            f"init gave a memory of {old.dtype}{list(old.shape)}, "
            f"but {role.method} gave {new.dtype}{list(new.shape)}."
        )
    return strongly_typed(new, old.dtype)


def _draw(dtype: DTypeLike, part: object, *arguments: object) -> Pair:
    own, opponent = part.draw(*_with_keys(arguments))  # type: ignore[attr-defined]
    return _of_scalars(Aircraft(*own), dtype), _of_scalars(Aircraft(*opponent), dtype)


def _named_scalars(values: object, lone_name: str, dtype: DTypeLike | None) -> dict[str, Array]:
    if values is None:
        raise ValueError("it returned None.")
    named = values if isinstance(values, Mapping) else {lone_name: values}
    if not named:
        raise ValueError("it returned an empty dict.")
    for name, number in named.items():
        if not isinstance(name, str) or isinstance(number, Mapping):
            raise ValueError(f"expected a flat dict with strings as names, but got {name!r}.")
        if shape := jnp.shape(jnp.asarray(number)):
            raise ValueError(f"{name!r} has shape {shape}, but must be a scalar for one fight.")
    return {name: jnp.asarray(number, dtype) for name, number in named.items()}


def _of_scalars(numbers: Numbers, dtype: DTypeLike) -> Numbers:
    return type(numbers)(**_named_scalars(numbers._asdict(), "", dtype))


def _terms(result: object, dtype: DTypeLike) -> dict[str, Array]:
    return _named_scalars(result, "reward", dtype)


def _features(result: object, dtype: DTypeLike) -> dict[str, Array]:
    if isinstance(result, list | tuple) or (isinstance(result, Array) and result.ndim == 1):
        result = {f"feature_{index}": feature for index, feature in enumerate(result)}
    # Or JAX would sort them.
    return collections.OrderedDict(_named_scalars(result, "feature_0", dtype))


def _number(result: object, dtype: DTypeLike | None) -> Array:
    if isinstance(result, Mapping):
        raise TypeError("it must return one number, not a dict.")
    return _named_scalars(result, "its result", dtype)["its result"]


def _truth(result: object, dtype: DTypeLike) -> Array:
    truth = _number(result, None)
    if truth.dtype != bool:
        raise TypeError(f"it must return True or False, as a comparison does, not {truth.dtype}.")
    return truth


def _command(result: object, dtype: DTypeLike) -> Command:
    if isinstance(result, Controls):
        return _of_scalars(result, dtype)
    if isinstance(result, Loads):
        return _of_scalars(result, dtype)
    raise TypeError(f"it must return jaxcombat.Controls or Loads, not {type(result).__name__}.")


def _loads(result: object, dtype: DTypeLike) -> Loads:
    command = _command(result, dtype)
    return command.loads if isinstance(command, Controls) else command
