"""What a reward pays, wherever the opponent is."""

import functools
import math

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax import Array
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.markers import MarkerStyle
from matplotlib.transforms import Affine2D

from jaxcombat._xla.programs import jit
from jaxcombat.checks import require_known, require_range, require_scalar
from jaxcombat.env.env import Env, require_env
from jaxcombat.env.staging import arrival
from jaxcombat.game.flight import Aircraft
from jaxcombat.game.memory import REWARD
from jaxcombat.parts.protocols import Terms
from jaxcombat.viz.style import literal

_CELLS = 200  # along each side. An even number keeps the two aircraft apart
_DART = [(0, 1), (-0.7, -0.8), (0, -0.4), (0.7, -0.8), (0, 1)]


def reward_map(
    env: Env,
    axes: Axes | None = None,
    *,
    term: str | None = None,
    reach: float = 4000.0,
    heading: float = math.pi / 2,
    above: float = 0.0,
    height: float = 6000.0,
    speed: float = 250.0,
) -> Axes:
    """Own's reward, or one term, for a level step that ends with the opponent at each place.

    Own is in the middle at `height` (m), flying up the page. The opponent is up to `reach` (m)
    away on each axis and `above` (m) higher, on a `heading` (rad) clockwise from own's. It crosses
    by default, because in formation nothing changes, and a reward for change is 0.
    """
    require_env(env)
    positive = {"reach": reach, "height": height, "speed": speed}
    for name, value in (positive | {"heading": heading, "above": above}).items():
        require_scalar(name, value)
        require_range(name, value, 0 if name in positive else -math.inf, ends="()")
    centres = reach * ((np.arange(_CELLS) + 0.5) * 2 / _CELLS - 1)
    places = np.array(np.meshgrid(centres, centres), env.dtype).reshape(2, -1)
    pose = np.array([height, above, speed, heading], env.dtype)
    terms = jax.device_get(_terms(env, pose, *places))
    if term is not None:
        require_known("term", term, terms)
    values = np.reshape(sum(terms.values()) if term is None else terms[term], (_CELLS, _CELLS))
    axes = axes or plt.figure(figsize=(6, 5), layout="constrained").add_subplot()
    _draw_values(axes, values, reach / 1000, "reward" if term is None else term)
    _draw_aircraft(axes, heading)
    return axes


@jit
@functools.partial(jax.vmap, in_axes=(None, None, 0, 0))
def _terms(env: Env, pose: np.ndarray, right: Array, ahead: Array) -> Terms:
    height, above, speed, heading = pose
    zero = jnp.zeros_like(height)
    own = Aircraft(zero, zero, height, speed, zero, zero)
    t = arrival(env, own, Aircraft(right, ahead, height + above, speed, heading, zero))
    return env.score(REWARD.init(env.reward, jax.random.key(0)), t)[1]


def _draw_values(axes: Axes, values: np.ndarray, reach: float, name: str) -> None:
    # A few cells beside own can be far off the rest, and would leave the map one colour.
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [0.001, 0.999]) if finite.size else (0, 0)
    if low == high and finite.size:  # then those few cells are all that there is to see
        low, high = finite.min(), finite.max()
    both_signs = low < 0 < high
    norm = CenteredNorm(halfrange=max(-low, high)) if both_signs else Normalize(low, high)
    colours = plt.get_cmap("RdBu" if both_signs else "viridis").with_extremes(bad="magenta")
    extent = (-reach, reach, -reach, reach)
    image = axes.imshow(values, colours, norm, origin="lower", extent=extent)
    axes.figure.colorbar(image, ax=axes, extend="both", label=literal(f"{name} (per step)"))
    axes.set(xlabel="opponent to the right (km)", ylabel="opponent ahead (km)")


def _draw_aircraft(axes: Axes, heading: float) -> None:
    turned = MarkerStyle(_DART, transform=Affine2D().rotate(-heading))  # type: ignore
    look: dict = {"linestyle": "", "markersize": 13, "markeredgecolor": "black"}
    axes.plot(0, 0, marker=_DART, color="white", label="own", **look)
    axes.plot([], [], marker=turned, color="grey", label="opponent's heading", **look)
    axes.legend(fontsize="small", loc="lower right", labelspacing=1, borderpad=0.8)
