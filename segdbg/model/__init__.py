"""Typed facts and the report built from them."""
