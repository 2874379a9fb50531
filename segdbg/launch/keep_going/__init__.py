"""`run --keep-going`: a pytest that has crashed is started again, and goes on where it was."""
