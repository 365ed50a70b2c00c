"""Kernel launches and memory on an H100, by the real CUDA compiler and without the card.

It needs Python 3.12 with jax[cuda13]==0.11.2, and JAX_PLATFORMS=cpu. A count is not a time:
`benchmarks.gpu` times the same programs.
"""

import functools
import re
from unittest import mock

import jax
import numpy as np
import tyro
from jax.experimental import topologies

import jaxcombat as jc
from benchmarks.common import first_and_steady, publish
from jaxcombat.training import loop
from jaxcombat.training.plan import AGENTS, make_plan

ITERATIONS = 256  # of each call: a whole number of every learner's rounds
_CARD = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 8 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  device_memory_size: 85000000000
  memory_bandwidth: 3350000000000
  l2_cache_size: 52428800
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  registers_per_block_limit: 65536
  registers_per_core_limit: 65536
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
}"""
_LAUNCHED = {"cholesky", "copy", "custom-call", "fusion", "sort", "triangular-solve"}


def workload(name, num_envs):
    """A function of `ITERATIONS` steps, what makes its arguments, and the steps in its rounds."""
    if name == "rollout":
        env = jc.make("circle-v0")

        def fly(env, key):
            fights = jc.rollout(env, "expert", key, num_envs, ITERATIONS, record=False)
            return fights.totals, fights.last

        return fly, lambda: (env, jax.random.key(0)), ITERATIONS
    env = jc.make("expert-v0", actions="manoeuvres" if "dqn" in name else "continuous")
    agent = make_plan(name, env, 0, {"num_envs": num_envs}).agent

    def arguments():
        return loop.init(agent, env, jax.random.key(0), num_envs), np.int32(ITERATIONS)

    train = functools.partial(loop.chunk, agent, None, in_rounds=True)
    return train, arguments, loop.round_length(agent)


def compile_for_h100(function, shapes):
    card = topologies.get_topology_desc("h100", "cuda", target_config=_CARD, topology="1x1x1")
    place = jax.sharding.SingleDeviceSharding(card.devices[0])
    shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=place), shapes)
    with mock.patch("jax.default_backend", lambda: "gpu"):
        return jax.jit(function).lower(*shapes).compile()


def count(text):
    """Launches and waits of the host in the main loop, with one turn of any loop of open length.

    A branch counts as its dearer side.
    """
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S))

    def of_line(line):
        operation = re.search(r"[\]})] ([a-z-]+)\(", line)
        kind = operation and operation[1]
        if kind == "while":
            turns = re.search(r'known_trip_count":\{"n":"(\d+)', line)
            body = of_body(re.search(r"body=%([\w.-]+)", line)[1])
            return body * int(turns[1]) if turns else np.add(body, (0, 1))
        if kind in ("call", "conditional"):
            sides = [of_body(name) for name in re.findall(r"%([\w.-]+)", line) if name in bodies]
            return np.max(sides, 0) + np.array([0, kind == "conditional"])
        return np.array([kind in _LAUNCHED, 0])

    def of_body(name):
        return sum(map(of_line, bodies[name].splitlines()))

    entry = bodies[re.search(r"^ENTRY %(\S+)", text, re.M)[1]]
    return max((of_line(line) for line in entry.splitlines() if " while(" in line), key=sum)


def measure(name, num_envs):
    function, arguments, steps = workload(name, num_envs)
    program = compile_for_h100(function, jax.eval_shape(arguments))
    launches, waits = count(program.as_text()) / steps
    memory = program.memory_analysis()
    size = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    return {"program": name, "launches a step": launches, "waits a step": waits, "MB": size / 1e6}


def clocked(name, num_envs):
    function, arguments, _ = workload(name, num_envs)
    first, steady = first_and_steady(functools.partial(jax.jit(function), *jax.jit(arguments)()))
    row = {"program": name, "compile, s": first - steady, "µs a step": 1e6 * steady / ITERATIONS}
    return row | {"million fight-steps/s": num_envs * ITERATIONS / steady / 1e6}


def main(names: tuple[str, ...] = ("rollout", *AGENTS), num_envs: int = 4096, timed: bool = False):
    """`timed` runs the programs on the device at hand, in place of counting."""
    rows = [(clocked if timed else measure)(name, num_envs) for name in names]
    publish("launches_timed" if timed else "launches", rows, num_envs=num_envs)


if __name__ == "__main__":
    tyro.cli(main)
