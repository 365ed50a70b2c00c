"""What follows from the number of fights, the opponent and the evaluations."""

import dataclasses
import pickle

import jax
import pytest
from matplotlib.figure import Figure

import jaxcombat as jc
from jaxcombat.store import storage
from jaxcombat.store.folder import Folder
from jaxcombat.training import batches, length
from jaxcombat.training.loop import round_length
from jaxcombat.training.plan import AGENTS, make_plan
from tests.training.helpers import TINY, short


def plan_for(env=None, learner="ppo", **settings):
    return make_plan(learner, env or jc.make("circle-v0"), 0, settings)


@pytest.mark.parametrize("learner", AGENTS)
def test_more_fights_take_fewer_iterations_in_whole_rounds(learner):
    env = jc.make("circle-v0", actions="manoeuvres" if "dqn" in learner else "continuous")
    plans = [plan_for(env, learner, num_envs=n) for n in (1, 16, 100, 256, 4096, 65_536)]
    rows = [plan.schedule.next_row(0) for plan in plans]
    assert rows == sorted(set(rows), reverse=True)
    assert not any(n % round_length(plan.agent) for n, plan in zip(rows, plans, strict=True))


def test_evaluations_thin_out_unless_their_gap_is_given():
    def due(**settings):
        schedule, now = plan_for(steps=256 * 1024 * 64, **settings).schedule, [0]
        while now[-1] < 64 * 1024:
            now.append(schedule.next_evaluation(now[-1]))
        return [iteration // 1024 for iteration in now[1:]]

    assert due() == [*range(1, 16), *range(16, 32, 2), *range(32, 65, 4)]
    assert due(evaluate_every=256 * 1024) == [*range(1, 65)]


def stops_at(returns, wins=0.5, env=None, **settings):
    """The unit at which a run ends, given its return as a function of the unit."""
    plan, rows = plan_for(env, **settings), []
    while not length.is_finished(plan, len(rows) * length.unit(256), rows):
        now = len(rows) + 1
        found = {"mean_return": returns(now), "return_error": 1, "win_rate": wins, "kept": True}
        rows.append({"steps": now * length.unit(256), "evaluation": found})
    return len(rows)


def test_a_run_ends_when_it_wins_all_or_has_levelled_off():
    assert stops_at(float, wins=1.0) == 1
    assert stops_at(lambda _: 0, wins=1.0, env=jc.make("circle-v0", reward="situation")) == 24
    assert stops_at(lambda now: 10 * min(now, 30)) == 60
    assert stops_at(lambda now: 10 * min(now, 30), curriculum_steps=8 * length.unit(256)) == 56
    assert stops_at(lambda _: 0, wins=1.0, evaluation_episodes=16) == 24
    assert stops_at(float) == length.MOST_UNITS
    assert stops_at(float, wins=1.0, steps=5 * length.unit(256)) == 5
    assert stops_at(float, wins=1.0, self_play=True) == length.USUAL_UNITS


def test_a_run_that_stopped_early_is_finished_and_can_be_extended(tmp_path, monkeypatch):
    monkeypatch.setattr(length, "ALL_WON", 0)
    monkeypatch.setattr(length, "ENOUGH_EPISODES", 8)

    def call(**settings):
        return jc.train("td3-lstm", short(), out=tmp_path, progress=False, **TINY | settings)

    for run in (call(), call(), jc.load(tmp_path), jc.load(tmp_path).resume(progress=False)):
        assert (run.steps, run.finished) == (320, True)
    assert call(steps=800).steps == 800
    assert jc.load(tmp_path).finished
    assert jc.load(tmp_path).resume(960, progress=False).steps == 960


def test_each_member_goes_to_its_own_end_and_keeps_its_place_in_the_curve(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "FEWEST_FIGHTS_FOR_A_CORE", 8)
    monkeypatch.setattr(length, "ALL_WON", 0)
    monkeypatch.setattr(length, "ENOUGH_EPISODES", 8)
    runs = jc.train("td3-lstm", short(), [0, 1], out=tmp_path, progress=False, **TINY)
    runs[0].resume(640)
    runs = jc.load(tmp_path).resume(progress=False)
    assert [(run.steps, run.finished) for run in runs] == [(640, True), (320, True)]
    axes = jc.viz.learning_curves(runs, Figure().add_subplot(), metric="evaluation.mean_return")
    [line] = axes.lines  # and no cross
    assert line.get_ydata()[-1] == pytest.approx(
        sum(r.evaluations[-1]["mean_return"] for r in runs) / 2
    )


def test_a_run_keeps_its_curriculum_when_it_is_given_a_length(tmp_path):
    env, folder = jc.make("genetic-v0", actions="manoeuvres"), Folder(tmp_path)
    first = plan_for(env, "dqn")
    storage.write_papers(folder, storage.papers_for(folder, first))
    later = make_plan(
        "dqn", env, 0, {"steps": 10**8}, storage.earlier_defaults(folder, first.agent)
    )
    assert later.schedule.curriculum_steps == first.schedule.curriculum_steps > 0


def test_an_agent_passed_as_a_value_has_the_defaults_of_its_name():
    agents = (
        pickle.loads(pickle.dumps(jc.agents.PPO())),
        jc.agents.PPO(discount=0.98, optimizer=None),
    )
    pickled, chosen = (plan_for(learner=agent).agent for agent in agents)
    assert pickled == plan_for().agent
    assert (chosen.discount, chosen.foresight_steps, chosen.optimizer) == (0.98, 0, "adam")


def test_a_users_own_hard_opponent_gets_the_curriculum_and_an_easy_one_does_not():
    ace = jc.pretrained("ace")
    idle = ace.replace(controller=jax.tree.map(lambda leaf: 0 * leaf, ace.controller))
    hard, easy = (plan_for(jc.make("circle-v0", opponent=pilot)) for pilot in (ace, idle))
    assert hard.schedule == plan_for(jc.make("genetic-v0")).schedule
    assert easy.schedule == dataclasses.replace(hard.schedule, curriculum_steps=0) != hard.schedule


def test_only_shaped_gets_a_far_discount_and_a_chosen_one_holds_from_the_start():
    plans = plan_for(), plan_for(discount=0.9), plan_for(jc.make("circle-v0", reward="situation"))
    found = [(plan.agent.discount, plan.agent.foresight_steps > 0) for plan in plans]
    assert found == [(0.994, True), (0.9, False), (0.98, False)]


def test_a_hard_opponent_changes_only_what_the_user_left_open():
    env = jc.make("genetic-v0")
    usual, chosen = (plan_for(env, "td3", **s).agent for s in ({}, {"learning_rate": 1e-3}))
    assert (usual.target_rate, usual.learning_rate, usual.slowing_steps) == (0.25, 0.02, 2e5)
    assert (chosen.target_rate, chosen.slowing_steps) == (0.02, float("inf"))
    ppo = plan_for(env, trace_decay=0.5, learning_rate=1e-3).agent
    assert (ppo.trace_decay, ppo.entropy_weight, ppo.slowing_steps) == (0.5, 0.003, float("inf"))
