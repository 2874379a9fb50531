"""Undo what terminals, launchers, collectors and web pages did to the lines of a log."""
