"""Every part of the game is a plain function, or an object with a memory.

The object has `init(key)`, and one method that takes its memory first and returns it first. A
memory is any pytree of arrays. It belongs to one aircraft, and is reset with the fight.
"""

from typing import Any, NamedTuple

from jaxcombat._xla.streams import Key


class Role(NamedTuple):
    """Lets both forms of a part be called alike. A plain function's memory is empty."""

    name: str
    method: str = ""  # if it may have a memory

    def has_memory(self, part: object) -> bool:
        return hasattr(part, "init") and hasattr(part, self.method)

    def init(self, part: Any, key: Key) -> object:
        return part.init(key) if self.has_memory(part) else ()

    def call(self, part: Any, memory: object, *arguments: object) -> tuple[object, Any]:
        if self.has_memory(part):
            return getattr(part, self.method)(memory, *arguments)
        return memory, part(*arguments)


PILOT = Role("pilot", "act")
REWARD = Role("reward", "score")
OBSERVATION = Role("observation", "observe")
FLIGHT = Role("flight", "respond")
RULE = Role("rule", "judge")
BOUNDS, START, DEVIATIONS, VALUE = map(Role, ("bounds", "start", "deviations", "adversary's value"))
