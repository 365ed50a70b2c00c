"""The `jaxcombat` command."""

import dataclasses
import json
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import jax
import platformdirs
import tyro
from matplotlib.figure import Figure  # which needs no display, unlike pyplot's figures

import jaxcombat as jc
from jaxcombat.checks import name_of, require_known, require_seed
from jaxcombat.store.folder import SETTINGS, BatchFolder, Folder
from jaxcombat.store.plan import Schedule
from jaxcombat.training.api import SHIPPED, shipped_run
from jaxcombat.training.plan import AGENTS
from jaxcombat.training.run import Scores

BUILT_IN = "built-in:"  # before a name that a run's folder has too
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
    fields |= counts | {"optimizer": str} if Schedule not in kinds else counts  # type: ignore[arg-type]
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


def _given(options: object) -> dict:
    given = {name: value for name, value in vars(options).items() if value is not None}
    if "opponent" in given:
        pilots = [_pilot(name) for name in given["opponent"].split(",")]
        given["opponent"] = pilots[0] if len(pilots) == 1 else pilots
    return given


def _built_in(name: str, known: list[str]) -> str | None:
    """The name of one of the package's pilots, or None for a folder."""
    if name.startswith(BUILT_IN):
        require_known("built-in pilot", name.removeprefix(BUILT_IN), known)
        return name.removeprefix(BUILT_IN)
    if name in known and (Folder.at(name).has(SETTINGS) or BatchFolder.at(name).is_batch):
        raise ValueError(
            f"{name} is both a built-in pilot and a run's folder. "
            f"Write {BUILT_IN}{name} for the one, or ./{name} for the other."
        )
    if name in known or not (name and Path(name).expanduser().is_dir()):
        require_known("pilot or folder", name, known)
        return name
    return None


def _load(name: str, batch: bool | None = False) -> Any:
    shipped = _built_in(name, list(SHIPPED))
    return shipped_run(shipped) if shipped else jc.load(name, batch=batch)


def _pilot(name: str) -> str | jc.Run:
    built_in = _built_in(name, [*jc.pilots.PILOTS, *SHIPPED])
    return built_in if built_in in jc.pilots.PILOTS else _load(name)


def _env(run: jc.Run, scenario: str | None, changes: Changes) -> jc.Env:
    if "opponent" in run.absent and not (scenario or changes.opponent):
        raise ValueError(
            "The run does not hold its opponent. Name it again with --opponent, or choose a "
            "--scenario."
        )
    changed = _given(changes)
    return jc.make(scenario, **changed) if scenario else run.env.replace(**changed)


def _episode(policy: jc.Policy, env: jc.Env, seed: int) -> jc.Episode:
    require_seed(seed)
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
    settings: dict = _given(loop) | _given(learning)
    settings |= {"out": out, "preset": preset, "devices": devices}
    run = jc.train(learner, env, seed if seeds is None else range(seed, seed + seeds), **settings)
    if not run.finished:
        raise KeyboardInterrupt
    print(run.evaluate() if isinstance(run, jc.Runs) else jc.evaluate(run, env))
    first, path = run[0] if isinstance(run, jc.Runs) else run, out.expanduser() / "fight.png"
    jc.viz.picture(_episode(first.policy, env, 1), Figure()).savefig(path, dpi=110)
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

    loaded = _load(run, batch=None)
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
    loaded = _load(run)
    env = _env(loaded, scenario, changes)
    episode, name = _episode(loaded.policy, env, seed), run.removeprefix(BUILT_IN)
    default = loaded.path / f"replay-{seed}.gif" if loaded.path else Path(f"{name}-{seed}.gif")
    names = loaded.path.name if loaded.path else name, changes.opponent or name_of(env.opponent)
    for path in out or [default]:
        print(f"Saved {episode}: {jc.viz.save_replay(episode, path, names)}")


COMMANDS: dict = {c.__name__: c for c in (train, evaluate, tournament, replay)}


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


def launch() -> None:
    """`main` as a process, which keeps what it compiles for the next one."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("jaxcombat"))
        jax.config.update("jax_compilation_cache_max_size", 2**29)  # bytes; the oldest then go
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    status = main()
    if status == INTERRUPTED:  # all is saved, and Python's own exit would wait for the compiler
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
