"""Jobs too large to hold in memory or to lose: a folder of photos to a JSON Lines file, on one machine or on Ray."""

from zoo.jobs.cluster import RayPredictor
from zoo.jobs.embeddings import save_embeddings
from zoo.jobs.folder import Summary, run_folder

__all__ = ["RayPredictor", "Summary", "run_folder", "save_embeddings"]
