"""Several devices, simulated on the CPU, and several processes on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxcombat as jc
from jaxcombat.store.folder import Folder
from tests.training.helpers import assert_close, train

ROOT = Path(__file__).parent.parent.parent

_ON_FOUR_DEVICES = """
import sys, jax, numpy, jaxcombat as jc
from tests.training.helpers import short, train
runs = train(seed=[0, 1], steps=160, out=sys.argv[1]).resume(320, progress=False)
state = runs[0].checkpoint.state
for leaf, axis in ((state.obs, 0), (state.agent.replay.steps.obs, 1)):
    assert {shard.data.shape[axis] for shard in leaf.addressable_shards} == {4}, leaf.sharding
fights = jc.rollout(short(), runs[0].last_policy, jax.random.key(0), 512, 3)
assert len(fights.reward.sharding.device_set) == 4
numpy.save(sys.argv[2], fights.reward)

# Each device learns from a quarter of the 64 transitions, so no array holds them all in one axis.
from jaxcombat.training import batches, plan
sizes = {"num_envs": 8, "hidden_sizes": (5,), "batch_size": 64, "buffer_size": 96, "n_step": 1}
one = plan.make_plan("dqn", short(actions="manoeuvres"), 0, sizes)
text = batches.Programs([one]).trace_chunk().lower().compile().as_text()
assert "f32[16,5]" in text and "f32[64,5]" not in text
"""

_AS_ONE_OF_TWO_PROCESSES = """
import sys, time, jax
address, index, out = sys.argv[1:]
jax.distributed.initialize(address, 2, int(index), coordinator_bind_address=address)
from jaxcombat.store.folder import Folder
from tests.training.helpers import train
if index == "1":
    Folder._writing = Folder.append_metrics = None  # so that any write fails
else:  # a slow disk, for which the other must wait
    write = Folder.write_tree
    Folder.write_tree = lambda *arguments: (time.sleep(0.5), write(*arguments))
train(steps=160, out=out)
run = train(steps=320, out=out)
print(jax.device_count(), repr(run.metrics[-1]["return"]))
"""


def start(program, devices, *arguments):
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True)


def finish(*processes):
    try:
        outputs = [process.communicate(timeout=200)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes)
    return outputs


def assert_trained_alike(folder, alone):
    stored = jc.load(folder).history(None).read(Folder(folder), alone.checkpoint)
    assert_close(stored.checkpoint.state, alone.checkpoint.state)
    assert [row["rates"] for row in stored.metrics] == [row["rates"] for row in alone.metrics]


def test_seeds_and_fights_shard_over_four_devices(tmp_path):
    finish(start(_ON_FOUR_DEVICES, 4, tmp_path / "runs", tmp_path / "rewards.npy"))
    alone = [train(seed=seed, steps=320) for seed in (0, 1)]
    for index, run in enumerate(alone):
        assert_trained_alike(tmp_path / "runs" / f"member-{index}", run)
    fights = jc.rollout(alone[0].env, alone[0].last_policy, jax.random.key(0), 512, 3)
    np.testing.assert_allclose(np.load(tmp_path / "rewards.npy"), fights.reward, atol=1e-3)


def test_two_processes_train_one_run_and_the_first_writes_it(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    outputs = finish(*(start(_AS_ONE_OF_TWO_PROCESSES, 1, address, i, tmp_path) for i in (0, 1)))
    first, second = (output.splitlines()[-1] for output in outputs)
    assert first == second
    assert first.startswith("2 ")
    assert_trained_alike(tmp_path, train(steps=320))


def test_more_devices_than_are_present_are_refused():
    with pytest.raises(ValueError, match="devices must be from 1 to"):
        train(devices=1000)
