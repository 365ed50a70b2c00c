"""The learners by name, and how much training each needs where."""

from jaxcombat.agents import DQN, PPO, TD3, Agent
from jaxcombat.checks import look_up, name_of
from jaxcombat.env.env import Env

AGENTS: dict[str, Agent] = {
    "td3-lstm": TD3(),
    "td3": TD3(memory_size=0),
    "dqn": DQN(),
    "dqn-ekf": DQN(update_rule="ekf"),
    "ppo": PPO(),
}

# Named groups of settings, by the learner's class.
PRESETS: dict[type, dict[str, dict]] = {
    DQN: {
        "paper": {
            # Table 1 of the DQN-EKF paper, and its 6,000 episodes at their longest.
            "buffer_size": 20_000,
            "discount": 0.9,
            "batch_size": 64,
            "learning_rate": 0.008,
            "epsilon_start": 0.95,
            "epsilon_end": 0.01,
            "steps": 6000 * 250,
            # Its method: one fight, plain DQN and a full covariance.
            "num_envs": 1,
            "reward_scale": 1.0,
            "n_step": 1,
            "double_q": False,
            "exploration_hold": 1.0,
            "target_rate": 1.0,
            "covariance": "full",
            # Ours, since it gives none.
            "hidden_sizes": (16, 16),
            "target_period": 100,
            "warmup_steps": 500,
            "epsilon_steps": 600 * 250,
            "observation_noise": 3.0,
            "forgetting": 0.01,
            "log_every": 5000,
            "evaluate_every": 25_000,
        }
    },
}

# Iterations by the learner's class and the opponent. The key None serves any other.
_ITERATIONS: dict[type, dict[str | None, int]] = {
    TD3: {"straight": 12_000, "circle": 12_000, "genetic": 128_000, None: 30_000},
    DQN: {None: 20_000},
    PPO: {"straight": 12_000, "circle": 12_000, "genetic": 200_000, None: 30_000},
}
_CURRICULUM_ITERATIONS = 16_000


def learner_from(agent: str | Agent) -> Agent:
    return look_up("learner", agent, AGENTS) if isinstance(agent, str) else agent


def named(agent: Agent, preset: str) -> dict:
    return look_up("preset", preset, {"default": {}} | PRESETS.get(type(agent), {}))


def num_envs(backend: str) -> int:
    return 256 if backend == "cpu" else 4096


def iterations(agent: Agent, env: Env) -> tuple[int, int]:
    """Iterations in all, and how many of them are the curriculum."""
    table = _ITERATIONS.get(type(agent), {None: 10_000})
    opponent = name_of(env.opponent)
    needs_curriculum = opponent == "genetic" and opponent in table
    return table.get(opponent, table[None]), _CURRICULUM_ITERATIONS if needs_curriculum else 0
