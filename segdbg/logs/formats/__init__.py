"""One small parser per log format."""
