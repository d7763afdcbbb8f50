"""Agents that cross Gymnasium's FrozenLake when they observe their state only as speech. See docs/agents.md."""
