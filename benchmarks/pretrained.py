"""Makes the pilots that ship with the package, and scores them on fresh fights."""

import json
import shlex

import tyro

import jaxcombat as jc
from benchmarks import ace
from benchmarks.common import RESULTS, publish
from benchmarks.styles import STYLES
from jaxcombat import cli
from jaxcombat.store.folder import Folder
from jaxcombat.training.api import SHIPPED, SHIPPED_HOME

RECIPES = {
    "straight-v0": "ppo straight-v0",
    "circle-v0": "ppo circle-v0",
    "expert-v0": "ppo expert-v0",
    "genetic-v0": "td3-lstm genetic-v0 --seed 3",
    "fog-v0": "ppo fog-v0 --memory-size 32 --steps 8e6",
    "head-on-v0": "ppo head-on-v0",
    "parallel-v0": "ppo parallel-v0",
}
EXPLOITERS = ("ppo", "td3-lstm")
EPISODES, SEED = 4096, 2028  # no pilot was chosen on these fights


def _trained(name):
    """The policy, and what the package needs in order to rebuild it."""
    folder = RESULTS / "pretrained" / name
    if name == "ace":
        facts = {"command": "python -m benchmarks.pretrained make --names ace", "learner": "ppo"}
        return ace.train(folder), facts | {"scenario": "genetic-v0", "network": ace.NETWORK}
    if status := cli.main(["train", *shlex.split(RECIPES[name]), "--out", str(folder)]):
        raise SystemExit(status)
    run = jc.load(folder)
    facts = {"command": f"jaxcombat train {RECIPES[name]}", "learner": run.plan.learner}
    network = {size: getattr(run.plan.agent, size) for size in ace.NETWORK}
    return run.policy, facts | {"scenario": name, "network": network}


def make(names: tuple[str, ...] = SHIPPED):
    """Train pilots and put them in the package, with their scores. Run it again to resume."""
    for name in names:
        policy, facts = _trained(name)
        report = jc.evaluate(policy, jc.make(facts["scenario"]), EPISODES, SEED)
        Folder(SHIPPED_HOME).write_tree(f"{name}.npz", policy.controller)
        facts["scores"] = {"seed": SEED} | report.summary()
        (SHIPPED_HOME / f"{name}.json").write_text(json.dumps(facts, indent=2) + "\n")


def _row(pilot, policy, opponent, env):
    rates = jc.evaluate(policy, env, EPISODES, SEED).rates
    return {"pilot": pilot, "against": opponent} | {k: 100 * rate for k, rate in rates.items()}


def score():
    """Each pilot in its scenario, and `ace` against everyone. Rates are percentages."""
    rows = [_row(name, jc.pretrained(name), name, jc.make(name)) for name in jc.SCENARIOS]
    rivals = {name: name for name in ace.OPPONENTS} | STYLES
    rivals |= {f"the pilot of {name}": jc.pretrained(name) for name in jc.SCENARIOS}
    best, env = jc.pretrained("ace"), jc.make("expert-v0")
    rows += [_row("ace", best, name, env.replace(opponent=rival)) for name, rival in rivals.items()]
    publish("pretrained", rows, episodes=EPISODES, seed=SEED)


def exploit(learners: tuple[str, ...] = EXPLOITERS, steps: int = 20_000_000, seed: int = 0):
    """How fresh learners fare that train against `ace` and, after a start on `expert`, no other."""
    env, rows = jc.make("expert-v0", opponent=jc.pretrained("ace")), []
    for learner in learners:
        for curriculum in (0, steps // 5):
            run = jc.train(learner, env, seed, steps, curriculum_steps=curriculum)
            row = _row(learner, run.policy, "ace", env)
            rows.append({"steps": steps, "first against expert": curriculum} | row)
    publish("exploiters", rows, episodes=EPISODES, seed=SEED)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({c.__name__: c for c in (make, score, exploit)})
