"""Launchers with no tracer: the preloaded handler hands a crashing process over, or only the job's end is seen."""
