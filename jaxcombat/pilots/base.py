"""What the built-in pilots share, and the one that passes on a choice made elsewhere."""

from flax import struct
from jax import Array

from jaxcombat._xla.streams import Key
from jaxcombat.game.fight import Fight
from jaxcombat.game.flight import Command
from jaxcombat.parts.actions import ACTION_SPACES
from jaxcombat.parts.protocols import Memory


class BuiltIn(struct.PyTreeNode):
    """Users' own pilots need no base class: only `init` and `act`, or one plain function."""

    def init(self, key: Key) -> object:
        return ()

    @property
    def name(self) -> str:
        return type(self).__name__.lower()


class Told(BuiltIn):
    """Takes the seat of whoever chooses outside the step: a learner, or the caller."""

    choice: Array | Command | None = None  # an action, or else a command
    actions: str | None = struct.field(pytree_node=False, default=None)  # the action's space

    def act(self, memory: Memory, key: Key, fight: Fight) -> tuple[Memory, Command]:
        if self.actions is None:
            return memory, self.choice  # type: ignore[return-value]
        return memory, ACTION_SPACES[self.actions].decode(self.choice, fight)
