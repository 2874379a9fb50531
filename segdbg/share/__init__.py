"""What is fit to post: the redacted report, its bundle and the script."""
