"""Numbers as colours: what a reward pays wherever the opponent is, and a tournament's table."""

import functools
import math

import jax
import matplotlib.pyplot as plt
import numpy as np
from jax import Array
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.ticker import PercentFormatter

from jaxcombat._xla.programs import jit
from jaxcombat.arena.tournament import Tournament
from jaxcombat.checks import look_up, require_range, require_scalar
from jaxcombat.env.env import Env, require_env
from jaxcombat.env.staging import arrival
from jaxcombat.game.flight import Aircraft
from jaxcombat.game.memory import REWARD
from jaxcombat.viz.style import literal, new_axes

_CELLS = 200  # along each side. An even number keeps the two aircraft apart
_DART = np.array([1j, -0.7 - 0.8j, -0.4j, 0.7 - 0.8j, 1j])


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
    terms = _terms(env, np.array([height, above, speed, heading, 0], env.dtype), *places)
    values = np.asarray(look_up("term", term, terms) if term else sum(terms.values()))
    axes = axes or new_axes(6, 5)
    _draw_values(axes, values.reshape(_CELLS, _CELLS), reach / 1000, term or "reward")
    look: dict = {"linestyle": "", "markersize": 13, "markeredgecolor": "black"}
    own, turned = (np.c_[dart.real, dart.imag] for dart in (_DART, _DART * np.exp(-1j * heading)))
    axes.plot(0, 0, marker=own, color="white", label="own", **look)
    axes.plot([], [], marker=turned, color="grey", label="opponent's heading", **look)
    axes.legend(fontsize="small", loc="lower right", labelspacing=1, borderpad=0.8)
    return axes


@jit
@functools.partial(jax.vmap, in_axes=(None, None, 0, 0))
def _terms(env: Env, pose: np.ndarray, right: Array, ahead: Array) -> dict[str, Array]:
    height, above, speed, heading, zero = pose
    own = Aircraft(zero, zero, height, speed, zero, zero)
    t = arrival(env, own, Aircraft(right, ahead, height + above, speed, heading, zero))
    return env.score(REWARD.init(env.reward, jax.random.key(0)), t)[1]


def _draw_values(axes: Axes, values: np.ndarray, reach: float, name: str) -> None:
    # A few cells beside own can be far off the rest, and would leave the map one colour.
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [0.001, 0.999]) if finite.size else (0, 0)
    if low == high and finite.size:  # then those few cells are all that there is to see
        low, high = finite.min(), finite.max()
    norm = CenteredNorm(halfrange=max(-low, high)) if low < 0 < high else Normalize(low, high)
    colours = plt.get_cmap("RdBu" if low < 0 < high else "viridis").with_extremes(bad="magenta")
    image = axes.imshow(values, colours, norm, origin="lower", extent=(-reach, reach) * 2)
    axes.figure.colorbar(image, ax=axes, extend="both", label=literal(f"{name} (per step)"))
    axes.set(xlabel="opponent to the right (km)", ylabel="opponent ahead (km)")


def tournament_table(
    tournament: Tournament, axes: Axes | None = None, *, outcome: str = "WIN"
) -> Axes:
    """How often each row's pilot had this outcome against each column's, best rated first."""
    rates, ratings = look_up("outcome", outcome, tournament.rates), tournament.ratings
    order = np.argsort([-ratings[name] for name in tournament.names], kind="stable")
    names, rates = [tournament.names[index] for index in order], rates[np.ix_(order, order)]
    axes = axes or new_axes(3.6 + 0.6 * len(names), 1.6 + 0.6 * len(names))
    colours = plt.get_cmap("Blues").with_extremes(bad="#e4e4e4")
    image = axes.imshow(rates, colours, vmin=0, vmax=1, aspect="auto")
    label = f"{outcome} rate of the row's pilot"
    axes.figure.colorbar(image, ax=axes, format=PercentFormatter(1), label=label)
    for row, column in np.argwhere(np.isfinite(rates)):
        ink = "white" if rates[row, column] > 0.6 else "black"
        axes.text(column, row, f"{rates[row, column]:.0%}", color=ink, ha="center", va="center")
    places, form = range(len(names)), "{}\n{:z.0f} ({:z.0f} to {:z.0f})"
    rows = [
        form.format(literal(name), ratings[name], *tournament.intervals[name]) for name in names
    ]
    axes.set_xticks(places, map(literal, names), rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(places, rows)
    axes.set(xlabel="against", ylabel="pilot, rating (95% interval)")
    return axes
