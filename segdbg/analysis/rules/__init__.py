"""One small pure rule per finding."""
