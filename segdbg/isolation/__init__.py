"""Runs a process so that nothing it does outlasts it or reaches anything else. It guards against accidents only."""
