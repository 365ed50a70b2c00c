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
from jaxcombat.checks import require_count, require_known
from jaxcombat.training import shipped
from jaxcombat.training.plan import Schedule
from jaxcombat.training.presets import AGENTS
from jaxcombat.training.runs import Scores

INTERRUPTED = 130  # the shells' exit status for Ctrl-C
_EXPECTED = (
    FloatingPointError,
    MemoryError,
    ModuleNotFoundError,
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
    """A built-in or shipped pilot's name, or a run's folder. Several with commas are a mix."""
    reward: str | None = None
    """shaped, situation or advantage."""
    rule: str | None = None
    """lock or tail."""
    start: str | None = None
    """random, head-on or parallel."""
    actions: str | None = None
    """continuous, manoeuvres or controls."""


Json = Annotated[bool, tyro.conf.arg(name="json")]


def _given(options: Any) -> dict[str, Any]:
    given = {name: value for name, value in vars(options).items() if value is not None}
    if "opponent" in given:
        pilots = [_pilot(name) for name in given["opponent"].split(",")]
        given["opponent"] = pilots[0] if len(pilots) == 1 else pilots
    return given


def _load(name: str) -> Any:
    """From a folder, or else from the name of a shipped pilot."""
    if _is_folder(name):
        return jc.load(name)
    require_known("folder or shipped pilot", name, shipped.NAMES)
    return shipped.as_run(name)


def _is_folder(name: str) -> bool:
    return bool(name) and Path(name).expanduser().is_dir()


def _load_one(name: str) -> jc.Run:
    run = _load(name)
    if isinstance(run, jc.Runs):
        raise ValueError(f"{name} holds {len(run)} runs. Name one, such as {run[0].path}.")
    return run


def _pilot(name: str) -> Any:
    """A built-in pilot, a shipped one, or a run's policy."""
    if name in jc.pilots.PILOTS:
        return name
    if not _is_folder(name):
        require_known("pilot or folder", name, [*jc.pilots.PILOTS, *shipped.NAMES])
    return _load_one(name).policy


def _env(run: jc.Run, scenario: str | None, changes: Changes) -> jc.Env:
    if "opponent" in run.absent and not (scenario or changes.opponent):
        raise ValueError(
            "The run's opponent was a trained policy or your own code, which a run does not "
            "store. Name it again with --opponent, or choose a --scenario."
        )
    return (jc.make(scenario) if scenario else run.env).replace(**_given(changes))


def _episode(policy: jc.Policy, env: jc.Env, seed: int) -> jc.Episode:
    require_count("seed", seed, 0, 2**32 - 1)
    return jc.rollout(env, policy, jax.random.key(seed), 1, int(env.rule.episode_steps)).episode()


def train(
    learner: str,
    scenario: str,
    /,
    seed: int = 0,
    seeds: int | None = None,
    out: Path | None = None,
    preset: str | None = None,
    devices: int | None = None,
    changes: tyro.conf.OmitArgPrefixes[Changes] = Changes(),
    loop: tyro.conf.OmitArgPrefixes[LoopOptions] = LoopOptions(),  # noqa: B008
    learning: tyro.conf.OmitArgPrefixes[LearnerOptions] = LearnerOptions(),  # noqa: B008
) -> None:
    """Train a learner, print how it fares and draw one of its fights. Run again to resume.

    Args:
        learner: td3-lstm, td3, ppo, dqn or dqn-ekf.
        scenario: such as circle-v0.
        seed: decides the whole run.
        seeds: how many seeds to train together, counting up from the seed.
        out: the run's folder; runs/LEARNER-SCENARIO-SEED if not given.
        preset: a named group of settings, such as paper.
        devices: how many to use; all if not given.
    """
    out = out or Path("runs", f"{learner}-{scenario}-{seed}" + f"x{seeds}" * (seeds is not None))
    env = jc.make(scenario, **_given(changes))
    settings: dict[str, Any] = _given(loop) | _given(learning)
    settings |= {"out": out, "preset": preset, "devices": devices}
    run = jc.train(learner, env, seed if seeds is None else range(seed, seed + seeds), **settings)
    if not run.finished:
        raise KeyboardInterrupt
    print(jc.evaluate(run.policy, env) if seeds is None else run.evaluate())
    _draw(run if seeds is None else run[0], out.expanduser() / "fight.png")


def _draw(run: jc.Run, path: Path) -> None:
    from matplotlib.figure import Figure  # which needs no display, unlike pyplot's figures

    jc.viz.picture(_episode(run.policy, run.env, 1), Figure()).savefig(path, dpi=110)
    print(f"Saved the run, and a picture of a fight: {path}")


def evaluate(
    run: str,
    /,
    episodes: int = 1024,
    seed: int = 1,
    scenario: str | None = None,
    changes: tyro.conf.OmitArgPrefixes[Changes] = Changes(),
    as_json: Json = False,
) -> None:
    """Fly a saved policy in fresh fights and print the outcomes.

    Args:
        run: the folder of a run or of a batch, or a shipped pilot's name.
        episodes: how many fights, one episode each.
        seed: decides the starts and the deviations.
        scenario: another scenario than the one that it was trained in.
        as_json: print JSON in place of a table.
    """

    def report_of(run: jc.Run) -> jc.Report:
        return jc.evaluate(run.policy, _env(run, scenario, changes), episodes, seed)

    loaded = _load(run)
    is_batch = isinstance(loaded, jc.Runs)
    result = Scores(tuple(map(report_of, loaded)), loaded.labels) if is_batch else report_of(loaded)
    print(json.dumps(result.summary()) if as_json else result)


def tournament(
    pilots: list[str],
    /,
    episodes: int = 256,
    seed: int = 1,
    scenario: str = "expert-v0",
    as_json: Json = False,
) -> None:
    """Fly every pair of pilots from both seats, and print the outcomes and Elo ratings.

    Args:
        pilots: built-in pilots' names, shipped pilots' names and runs' folders.
        episodes: how many starts each pair flies, twice.
        seed: decides the starts and the deviations.
        scenario: gives the rule, the start and the deviations. Its opponent plays no part.
        as_json: print JSON in place of a table.
    """
    if repeated := [name for name in pilots if pilots.count(name) > 1]:
        raise ValueError(f"{repeated[0]} is named twice.")
    result = jc.tournament(
        {name: _pilot(name) for name in pilots}, jc.make(scenario), episodes, seed
    )
    print(json.dumps(result.summary()) if as_json else result)


def replay(
    run: str,
    /,
    out: tuple[Path, ...] = (),
    seed: int = 1,
    scenario: str | None = None,
    changes: tyro.conf.OmitArgPrefixes[Changes] = Changes(),
) -> None:
    """Fly one episode and save it as a GIF, an interactive page or a Tacview file.

    Args:
        run: a run's folder, or a shipped pilot's name.
        out: files ending in .gif, .html or .acmi; replay-SEED.gif in the run's folder if not given.
        seed: decides the start and the deviations.
        scenario: another scenario than the one that it was trained in.
    """
    loaded = _load_one(run)
    env = _env(loaded, scenario, changes)
    episode, folder = _episode(loaded.policy, env, seed), Path(run).expanduser()
    default = folder / f"replay-{seed}.gif" if folder.is_dir() else Path(f"{run}-{seed}.gif")
    names = folder.absolute().name, changes.opponent or env.opponent.name
    for path in out or [default]:
        print(f"Saved {episode}: {jc.viz.save_replay(episode, path, names)}")


COMMANDS: dict[str, Any] = {c.__name__: c for c in (train, evaluate, tournament, replay)}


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
