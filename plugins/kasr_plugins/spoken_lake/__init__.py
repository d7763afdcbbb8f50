"""Agents that cross Gymnasium's FrozenLake while they only hear where they are. See docs/agents.md."""
