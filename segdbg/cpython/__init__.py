"""Thread states, frames and locals, read from an interpreter's memory."""
