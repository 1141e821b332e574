"""Agents, and the loop that plays an episode."""

import zlib
from typing import NamedTuple

import numpy as np


def greedy(observation, mask):
    """The task that has been ready longest, to the device that would finish it first."""
    allowed = mask[:-1].reshape(observation["finish"].shape)
    task = np.where(allowed.any(axis=1), observation["tasks"][:, 5], np.inf).argmin()
    return task * allowed.shape[1] + np.where(allowed[task], observation["finish"][task], np.inf).argmin()


def fingerprint(observation):
    return zlib.crc32(b"".join(observation[key].tobytes() for key in sorted(observation)))


def erratic(observation, mask):
    """Any bit of the observation changes its choice."""
    allowed = np.flatnonzero(mask)
    return allowed[fingerprint(observation) % len(allowed)]


def heedless(observation, mask):
    """As erratic, but it ignores the mask."""
    return fingerprint(observation) % len(mask)


class Played(NamedTuple):
    observations: list
    rewards: list
    info: dict


def play(env, agent, **reset):
    observation, info = env.reset(**reset)
    observations, rewards, is_over = [observation], [], False
    while not is_over:
        observation, reward, is_over, is_truncated, info = env.step(agent(observation, env.action_masks()))
        assert not is_truncated
        observations.append(observation)
        rewards.append(reward)
    return Played(observations, rewards, info)


def timeline(plan):
    return plan.makespan, tuple(plan.tasks), set(plan.transfers), plan.permutes
