"""Learners. They see observations, actions and rewards, and know nothing of aircraft."""

from jaxcombat.agents.dqn import DQN
from jaxcombat.agents.networks import MLP, Critic
from jaxcombat.agents.ppo import PPO
from jaxcombat.agents.protocol import Agent, Experience, Task
from jaxcombat.agents.replay import Replay
from jaxcombat.agents.td3 import TD3

__all__ = ["DQN", "MLP", "PPO", "TD3", "Agent", "Critic", "Experience", "Replay", "Task"]
