"""Users' own parts, traced and checked as they are handed in."""

import collections
import functools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import DTypeLike

from jaxcombat._xla.snapshot import Snapshot, snapshot, strongly_typed
from jaxcombat._xla.streams import Key, Stream
from jaxcombat.game.fight import Fight, example_transition
from jaxcombat.game.flight import Aircraft, Command, Controls, Loads, Pair
from jaxcombat.game.memory import (
    BOUNDS,
    DEVIATIONS,
    FLIGHT,
    OBSERVATION,
    PILOT,
    REWARD,
    RULE,
    START,
    VALUE,
    Role,
)
from jaxcombat.parts.protocols import Memory
from jaxcombat.parts.starts import as_pair

Numbers = TypeVar("Numbers", bound=Aircraft | Command)
Check = Callable[[object, DTypeLike], object]  # takes a part's result, and returns it in order

_OPTIONAL = (FLIGHT, RULE, BOUNDS, DEVIATIONS, VALUE)
_STREAM = Stream._make([jax.ShapeDtypeStruct((), jnp.uint32)] * 2)


class Traced(struct.PyTreeNode):
    """A user's object. A plain function is a bare `Snapshot`."""

    first: Snapshot | None  # its `init`
    later: Snapshot  # its other method

    def init(self, key: Key) -> object:
        return self.first(Stream.of(key)) if self.first else ()

    def act(self, memory: Memory, key: Key, fight: Fight) -> tuple[Memory, Command]:
        return self.later(memory, Stream.of(key), fight)

    def draw(self, episode_key: Key, step_key: Key, fight: Fight) -> Pair:
        return self.later(Stream.of(episode_key), Stream.of(step_key), fight)

    def _call(self, memory: object, *arguments: object) -> tuple:
        return self.later(memory, *arguments)

    score = observe = respond = judge = _call

    @property
    def name(self) -> str:
        return self.later.name


class Absent(struct.PyTreeNode):
    """Stands in for a user's part that a loaded run lacks, and says so if used."""

    message: str = struct.field(pytree_node=False)

    def init(self, *arguments: object) -> NoReturn:
        raise ValueError(self.message)

    __call__ = act = draw = init


def traced(role: Role, part: object, dtype: DTypeLike, obs: object = None) -> Any:
    """The part as a pytree. One that is so already, or that may be left out, stays as it is."""
    if isinstance(part, Snapshot | Traced | Absent) or (part is None and role in _OPTIONAL):
        return part
    t = example_transition(dtype)
    forms: dict[Role, tuple] = {
        PILOT: (_command, _STREAM, t.before),
        REWARD: (_terms, t),
        OBSERVATION: (_features, t.before),
        FLIGHT: (_loads, t.before, t.loads),
        RULE: (_number, t.before),
        BOUNDS: (_truth, t.before),
        START: (as_pair, _STREAM),
        DEVIATIONS: (_deviations, _STREAM, _STREAM, t.before),
        VALUE: (_number, obs),
    }
    check, *examples = forms[role]
    if isinstance(part, type):
        raise TypeError(f"Pass an instance as the {role.name}, as in {part.__name__}().")
    if not (callable(part) or role.has_memory(part) or role is DEVIATIONS):
        named = "a built-in's name or " * (role in (PILOT, REWARD, RULE))
        other = f", or an object with init and {role.method}" * bool(role.method)
        raise TypeError(f"The {role.name} must be {named}a function{other}, not {part!r}.")
    if role is PILOT or role.has_memory(part):
        first = snapshot(role.name, part, functools.partial(_init, role), _STREAM)
        # A sum of rewards has both forms, and needs a memory only if one of them does.
        if role is PILOT or not callable(part) or jax.tree.leaves(first.shapes):
            call = functools.partial(_call_with_memory, role, check, dtype)
            return Traced(first, snapshot(role.name, part, call, first.shapes, *examples))
    plain = snapshot(role.name, part, functools.partial(_call_plain, role, check, dtype), *examples)
    return Traced(None, plain) if role is DEVIATIONS else plain


# These run while a part is traced. They stand at the top level so that they can be pickled.


def _with_keys(arguments: tuple) -> list:
    return [each.key if isinstance(each, Stream) else each for each in arguments]


def _init(role: Role, part: object, stream: Stream) -> object:
    return jax.tree.map(strongly_typed, role.init(part, stream.key))


def _call_plain(role: Role, check: Check, dtype: DTypeLike, part: Any, *inputs: object) -> object:
    return check((part.draw if role == DEVIATIONS else part)(*_with_keys(inputs)), dtype)


def _call_with_memory(
    role: Role, check: Check, dtype: DTypeLike, part: object, old: object, *inputs: object
) -> tuple:
    answer = role.call(part, old, *_with_keys(inputs))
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


def _deviations(result: object, dtype: DTypeLike) -> Pair:
    own, opponent = (_of_scalars(Aircraft(*side), dtype) for side in result)  # type: ignore[attr-defined]
    return own, opponent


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
    return numbers._replace(**_named_scalars(numbers._asdict(), "", dtype))  # type: ignore[return-value]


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
    if not isinstance(result, Controls | Loads):
        raise TypeError(f"it must return jaxcombat.Controls or Loads, not {type(result).__name__}.")
    return _of_scalars(result, dtype)


def _loads(result: object, dtype: DTypeLike) -> Loads:
    command = _command(result, dtype)
    return command.loads if isinstance(command, Controls) else command
