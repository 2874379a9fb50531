"""The tools that manage environments, one to a file. Each is asked, so that it follows its own settings."""
