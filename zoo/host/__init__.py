"""The machine that we run on: its cores, files, caches and terminal. Nothing here knows of models."""
