"""One file per workflow, composing the rooms below."""
