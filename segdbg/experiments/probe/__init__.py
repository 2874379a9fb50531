"""What runs inside the job, on Python 3.8 and later, and the reader of its notes."""
