"""Deviations that an adversary picks from the Wasserstein ball, anew at every step."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat._xla.hints import once
from jaxcombat._xla.numerics import length
from jaxcombat._xla.streams import Stream
from jaxcombat.checks import require_range
from jaxcombat.game.flight import Aircraft, Pair
from jaxcombat.uncertainty.deviations import Deviations
from jaxcombat.uncertainty.transport import worst_law

# The exact form's candidates: each sample, moved downhill by these multiples of the radius.
REACHES = (0.0, 1.0, 3.0)
# Its work per fight and step grows with the square of the samples.
MAX_EXACT_SAMPLES = 256
_FEW_SAMPLES = 48
_STEPS_PER_SECOND = 500  # measured on one CPU core with the most samples


class WorstCase(struct.PyTreeNode):
    """Made by `worst_case`. It lowers own's reward for the step plus the value after it."""

    law: Deviations  # the samples, and the radius of the ball around them
    value: Any  # a pytree that maps own's observation to the return expected after it, or None
    discount: Array | float
    exact: bool = struct.field(pytree_node=False)

    def choose(self, stream: Stream, worth: Callable[[Pair], Array]) -> Pair:
        """Own's deviation and the opponent's, given what each pair is worth to own."""
        drawn = self.law.nominal(stream, 0), self.law.nominal(stream, 8)
        own_push, opponent_push = map(self._downhill, jax.grad(worth)(drawn))
        if self.exact:
            chosen = (
                self._draw_worst(stream.uniform(16), own_push, lambda d: worth((d, drawn[1]))),
                self._draw_worst(stream.uniform(17), opponent_push, lambda d: worth((drawn[0], d))),
            )
        else:
            chosen = drawn[0].plus(own_push), drawn[1].plus(opponent_push)
        return jax.lax.stop_gradient(chosen)

    def _downhill(self, gradient: Aircraft) -> Aircraft:
        """The offset of length `radius` that lowers the worth fastest."""
        scale = jnp.stack(self.law.scale)
        slope = jnp.nan_to_num(jnp.stack(gradient)) * scale
        slope /= jnp.maximum(jnp.max(jnp.abs(slope)), 1e-30)  # so that its square cannot vanish
        return Aircraft(*(-self.law.radius * scale * slope / jnp.maximum(length(*slope), 1.0)))

    def _draw_worst(self, draw: Array, push: Aircraft, worth: Callable) -> Aircraft:
        samples, scale = self.law.samples, jnp.stack(self.law.scale)
        candidates = jnp.concatenate([samples + reach * jnp.stack(push) for reach in REACHES])
        values = jax.vmap(worth)(Aircraft(*candidates.T))
        solve: Callable = _worst_chances
        if len(samples) > _FEW_SAMPLES and jax.default_backend() == "cpu":
            # One fight's table of costs fits in the cache, and a thousand would fill the memory.
            solve = jax.custom_batching.sequential_vmap(solve)
        problem = values, candidates / scale, self.law.weights, self.law.radius
        cumulative = jnp.cumsum(solve(*jax.lax.stop_gradient(problem)))
        return Aircraft(*candidates[jnp.argmax(cumulative > draw * cumulative[-1])])


def _worst_chances(values: Array, candidates: Array, weights: Array, radius: Array) -> Array:
    gaps = (column[: len(weights), None] - column for column in once(candidates.T))
    return worst_law(values, once(jnp.sqrt(sum(gap**2 for gap in gaps))), weights, radius)


def worst_case(
    law: Deviations, value: Callable | None = None, exact: bool = False, discount: float = 0.98
) -> WorstCase:
    """An adversary within `law`'s ball, to pass as `deviations=`.

    `value` is `run.value` or any function of the observation. Without it the adversary looks at
    the step's reward alone. The default form pushes each sample by the radius against the
    gradient: inside the ball, but not the worst. `exact` finds the worst law on a set of
    candidates that holds those pushed samples too.
    """
    if not isinstance(law, Deviations):
        raise TypeError(f"The worst case needs a ball: jaxcombat.Deviations, not {law!r}.")
    require_range("discount", discount, 0, 1, "[]")
    if exact:
        law = law.replace(samples=law.samples[: law.count])
        if law.count > MAX_EXACT_SAMPLES:
            raise ValueError(
                f"The exact worst case takes at most {MAX_EXACT_SAMPLES} samples, not "
                f"{law.count:,}. Use fewer, or the gradient form."
            )
        if law.count > _FEW_SAMPLES:
            pace = _STEPS_PER_SECOND * (MAX_EXACT_SAMPLES / law.count) ** 2
            cost = f"flies about {pace:,.0f} steps a second on a CPU core, with {law.count} samples"
            advice = f"Use at most {_FEW_SAMPLES}, or the gradient form, to fly millions of steps."
            warnings.warn(f"The exact worst case {cost}. {advice}", stacklevel=2)
    return WorstCase(law, value, discount, exact)
