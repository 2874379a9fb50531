"""Python's thread states, frames and locals, read from raw memory. Start at `state.read_state`."""
