"""What each part looks like to a type checker. No user's part has to inherit from any of these."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from jax import Array
from jax.typing import ArrayLike

from jaxcombat.game.fight import Fight, Transition
from jaxcombat.game.flight import Command, Loads, Pair

Memory = TypeVar("Memory")  # any pytree of arrays
Terms = dict[str, Array]
Scalars = Mapping[str, ArrayLike] | ArrayLike
Features = Scalars | Sequence[ArrayLike]


class Remembers(Protocol[Memory]):  # type: ignore[misc]
    def init(self, key: Array) -> Memory:
        """The memory at the start of a fight."""


class Pilot(Remembers[Memory], Protocol):
    def act(self, memory: Memory, key: Array, fight: Fight) -> tuple[Memory, Command]: ...


class Reward(Remembers[Memory], Protocol):
    def score(self, memory: Memory, transition: Transition, /) -> tuple[Memory, Scalars]: ...


class Observer(Remembers[Memory], Protocol):
    def observe(self, memory: Memory, fight: Fight, /) -> tuple[Memory, Features]: ...


class Flight(Remembers[Memory], Protocol):
    def respond(self, memory: Memory, fight: Fight, loads: Loads, /) -> tuple[Memory, Command]: ...


class Referee(Remembers[Memory], Protocol):
    def judge(self, memory: Memory, fight: Fight, /) -> tuple[Memory, ArrayLike]:
        """Own's health after a step, from 1 down to 0, at which it is out."""


class Trained(Protocol):
    """A run, which stands for its policy."""

    @property
    def policy(self) -> Pilot: ...


class Law(Protocol):
    def draw(self, episode_key: Array, step_key: Array, fight: Fight, /) -> Pair:
        """This step's deviations."""


OnePilot = str | Pilot[Any] | Trained | Callable[[Array, Fight], Command]
PilotLike = OnePilot | Sequence[OnePilot]  # several are a mix
RewardLike = str | Reward[Any] | Callable[[Transition], Scalars]
ObservationLike = Sequence[str] | Observer[Any] | Callable[[Fight], Features]
FlightLike = Flight[Any] | Callable[[Fight, Loads], Command] | None
RefereeLike = Referee[Any] | Callable[[Fight], ArrayLike]
