"""Each thread's facts: its native and Python frames, merged, and what it waits for."""
