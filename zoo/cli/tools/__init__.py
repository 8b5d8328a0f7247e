"""Measuring, checking and describing models: the library behind the commands."""
