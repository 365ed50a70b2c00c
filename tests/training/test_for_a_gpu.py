"""The form that training takes on an accelerator, run and inspected on any machine."""

import jax
import numpy as np
import pytest
from jax.extend.core import subjaxprs

from benchmarks.launches import count, workload
from jaxcombat.training import loop
from jaxcombat.training.plan import make_plan
from tests.training.helpers import TINY, assert_close, short

SIZES = {
    "ppo": {"num_envs": 8, "hidden_sizes": (8,), "horizon": 4, "minibatches": 2},
    "td3-lstm": TINY | {"updates_per_step": 2},
}


@pytest.mark.parametrize("learner", SIZES)
def test_it_learns_what_the_usual_form_does(learner, monkeypatch):
    plan = make_plan(learner, short(), 0, SIZES[learner] | {"learning_rate": 1e-3})
    first = jax.jit(lambda: loop.init(plan.agent, plan.env, jax.random.key(0), 8, fused=False))()

    def trained(in_rounds):
        return jax.jit(lambda: loop.chunk(plan.agent, None, first, 16, False, in_rounds))()

    usual = trained(False)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert_close(trained(True), usual)
    assert usual[1].updates > 0


def open_loops(jaxpr):
    own = sum(equation.primitive.name == "while" for equation in jaxpr.eqns)
    return own + sum(map(open_loops, subjaxprs(jaxpr)))


@pytest.mark.parametrize("learner", ["ppo", "td3-lstm", "dqn"])
def test_only_the_outermost_loop_is_of_open_length(learner, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    function, arguments, _ = workload(learner, 4096)
    assert open_loops(jax.make_jaxpr(function)(*jax.eval_shape(arguments)).jaxpr) == 1


def test_launches_are_counted_through_loops_and_branches():
    text = """
%side (p: f32[]) -> f32[] {
  %a = f32[] fusion(%p), calls=%fused
  %b = f32[] copy(%a)
}
%inner (p: f32[]) -> f32[] {
  %c = f32[] custom-call(%p)
  %d = f32[] conditional(%c), branch_computations={%side, %side}
}
%outer (p: f32[]) -> f32[] {
  %e = f32[] bitcast(%p)
  %f = (f32[]) while(%e), body=%inner, backend_config={"known_trip_count":{"n":"5"}}
}
ENTRY %main (p: f32[]) -> f32[] {
  %g = f32[] copy(%p)
  %h = (f32[]) while(%g), body=%outer
}"""
    np.testing.assert_array_equal(count(text), [15, 6])
