"""The `jaxcombat` command."""

import dataclasses
import json
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import jax
import tyro

import jaxcombat as jc
from jaxcombat.checks import require_known
from jaxcombat.training.plan import Schedule
from jaxcombat.training.presets import AGENTS

INTERRUPTED = 130  # the shells' exit status for Ctrl-C
_EXPECTED = (
    FloatingPointError,
    MemoryError,
    OSError,
    TypeError,
    ValueError,
    jax.errors.JaxRuntimeError,
)


def _options(name: str, kinds: list[type]) -> type:
    """An optional flag for each field of the dataclasses that can be typed on a command line."""
    fields = {
        field.name: field.type
        for kind in kinds
        for field in dataclasses.fields(kind)
        if field.type in (bool, int, float, str, tuple[int, ...])
    }
    counts = {name: int | float for name in fields if name.endswith(("steps", "every"))}  # as 1e6
    fields |= counts  # type: ignore[arg-type]
    optional = [(field, kind | None, None) for field, kind in fields.items()]  # type: ignore[operator]
    return dataclasses.make_dataclass(name, optional, frozen=True)  # type: ignore[arg-type]


LoopOptions: Any = _options("Loop", [Schedule])
LearnerOptions: Any = _options("Learner", [type(agent) for agent in AGENTS.values()])


@dataclasses.dataclass(frozen=True)
class Changes:
    """Changes to the scenario."""

    opponent: str | None = None
    """straight, circle, random, expert, greedy or genetic."""
    reward: str | None = None
    """shaped, situation or advantage."""
    rule: str | None = None
    """lock or tail."""
    start: str | None = None
    """random, head-on or parallel."""
    actions: str | None = None
    """continuous, manoeuvres or controls."""


def _given(options: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(options).items() if value is not None}


def train(
    learner: str,
    scenario: str,
    /,
    seed: int = 0,
    out: Path | None = None,
    preset: str | None = None,
    changes: tyro.conf.OmitArgPrefixes[Changes] = Changes(),
    loop: tyro.conf.OmitArgPrefixes[LoopOptions] = LoopOptions(),  # noqa: B008
    learning: tyro.conf.OmitArgPrefixes[LearnerOptions] = LearnerOptions(),  # noqa: B008
) -> None:
    """Train a learner, print how it fares and draw one of its fights. Run again to resume.

    Args:
        learner: td3-lstm, td3, dqn or dqn-ekf.
        scenario: such as circle-v0.
        seed: decides the whole run.
        out: the run's folder; runs/LEARNER-SCENARIO-SEED if not given.
        preset: a named group of settings, such as paper.
    """
    out = out or Path("runs", f"{learner}-{scenario}-{seed}")
    env = jc.make(scenario, **_given(changes))
    run = jc.train(learner, env, seed, out=out, preset=preset, **_given(loop), **_given(learning))
    if not run.finished:
        raise KeyboardInterrupt
    print(jc.evaluate(run.policy, env))
    _draw(run, out.expanduser() / "fight.png")


def _draw(run: jc.Run, path: Path) -> None:
    from matplotlib.figure import Figure  # which needs no display, unlike pyplot's figures

    fights = jc.rollout(run.env, run.policy, jax.random.key(1), 1, int(run.env.rule.episode_steps))
    jc.viz.picture(fights.episode(), Figure()).savefig(path, dpi=110)
    print(f"Saved the run, and a picture of a fight: {path}")


def evaluate(
    run: Path,
    /,
    episodes: int = 1024,
    seed: int = 1,
    scenario: str | None = None,
    changes: tyro.conf.OmitArgPrefixes[Changes] = Changes(),
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False,
) -> None:
    """Fly a saved policy in fresh fights and print the outcomes.

    Args:
        run: the run's folder.
        episodes: how many fights, one episode each.
        seed: decides the starts and the deviations.
        scenario: another scenario than the one that it was trained in.
        as_json: print JSON in place of a table.
    """
    loaded = jc.load(run)
    env = jc.make(scenario) if scenario else loaded.env
    report = jc.evaluate(loaded.policy, env.replace(**_given(changes)), episodes, seed)
    print(json.dumps(report.summary()) if as_json else report)


COMMANDS: dict[str, Any] = {"train": train, "evaluate": evaluate}


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_, **__: print(f"note: {text}", file=sys.stderr)
            if arguments and not arguments[0].startswith("-"):
                require_known("command", arguments[0], COMMANDS)
            tyro.extras.subcommand_cli_from_dict(COMMANDS, prog="jaxcombat", args=arguments)
    except KeyboardInterrupt:
        print("Stopped. Run the same command to go on.", file=sys.stderr)
        return INTERRUPTED
    except _EXPECTED as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0
