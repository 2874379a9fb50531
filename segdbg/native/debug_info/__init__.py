"""`--symbols`: names and source lines from debug files."""
