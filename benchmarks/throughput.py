"""Fight-steps per second on the standard workload: `jc.rollout` beside its yardsticks."""

from functools import partial

import jax
import jax.numpy as jnp
import tyro

import jaxcombat as jc
from benchmarks.baselines import usual_jax
from benchmarks.common import first_and_steady, publish

# The usual recipe gets fewer steps on large batches, where all would take minutes.
USUAL_BUDGET = 2**23


def deviation_law(env):
    """The scenario's samples, their weights and their scale, as the baselines take them."""
    law = env.deviations
    is_current = jnp.arange(len(law.samples)) >= law.historical_count
    weights = jnp.where(is_current, law.current_weight, 1.0)
    return law.samples, weights / weights.sum(), jnp.stack(law.scale)


def measure(num_envs, num_steps):
    env = jc.make("circle-v0")
    key, law = jax.random.key(0), deviation_law(env)
    few = min(num_steps, USUAL_BUDGET // num_envs)
    # Each returns summed rewards, outcome counts and an observation that its loop carries, so
    # no compiler can drop any part of a step.
    contenders = {
        "jaxcombat": (
            lambda: jc.rollout(env, "expert", key, num_envs, num_steps, False),
            num_steps,
        ),
        "usual JAX": (lambda: usual_jax.rollout(key, law, num_envs, few), few),
    }
    if jax.default_backend() == "cpu":
        from benchmarks.baselines import scalar_loop, vector_loop  # Numba, and GCC

        for name, loop in (("scalar loop", scalar_loop), ("vectorised loop", vector_loop)):
            contenders[name] = partial(loop.rollout, 0, law, num_envs, num_steps), num_steps
    else:
        from benchmarks.baselines import fused_kernel

        inputs = fused_kernel.inputs(0, law, num_envs)
        contenders["fused kernel"] = partial(fused_kernel.rollout, inputs, num_steps), num_steps
    rates, compiling = {}, {}
    for name, (call, steps) in contenders.items():
        first, steady = first_and_steady(call)
        rates[name], compiling[name] = num_envs * steps / steady / 1e6, max(first - steady, 0.0)
    return {
        "fights": num_envs,
        **{f"{name}, M/s": rate for name, rate in rates.items()},
        **{f"× {name}": rates["jaxcombat"] / rates[name] for name in list(rates)[1:]},
        **{f"{name} compile, s": seconds for name, seconds in compiling.items()},
    }


def main(sizes: tuple[int, ...] = (1, 16, 256, 4096, 65_536, 1_048_576), num_steps: int = 400):
    publish("throughput", [measure(size, num_steps) for size in sizes], num_steps=num_steps)


if __name__ == "__main__":
    tyro.cli(main)
