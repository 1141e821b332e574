"""Reinforcement learning: a Gymnasium environment on the online simulation, and its agents as schedulers."""
