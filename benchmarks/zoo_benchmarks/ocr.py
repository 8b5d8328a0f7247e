"""RapidOCR, a program written for ONNX Runtime, on pages of different sizes with only its session swapped."""

import json
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import zoo
from zoo_benchmarks.cases import FIXED_ROUNDS, Case
from zoo_benchmarks.inputs import new_sizes, text_page
from zoo_benchmarks.job import Job

PAGES = 10
WARM_UP_SIZE = (480, 640)


class OcrPreparation:
    weights, inputs, limit_ms = "own", "pages", None

    def __init__(self, case: Case, threads: int, scratch: Path) -> None:
        if not find_spec("rapidocr_onnxruntime"):
            raise zoo.Error("First run: pip install --no-deps rapidocr-onnxruntime==1.4.4 pyclipper shapely pyyaml six")
        self.case, self.threads, self.peers = case, threads, ["onnxruntime"]
        self.expected = scratch / "rapidocr.json"
        scratch.mkdir(parents=True, exist_ok=True)
        reader = Reader("onnxruntime", threads)
        self.expected.write_text(json.dumps([reader.read(page) for page in _pages()]))

    def job(self, contestant: str) -> Job:
        return Job(contestant, self.case.model, self.case.measure, self.threads, str(self.expected))

    def error_limit(self, contestant: str) -> float:
        return 0.0


class OcrWorker:
    """Each page is read once. The first is not timed."""

    def __init__(self, job: Job) -> None:
        self.reader = Reader(job.contestant, job.threads)
        self.pages = zip(_pages(), json.loads(Path(job.expected).read_text()), strict=True)

    def warm_up(self) -> dict[str, object]:
        self._read_next()
        return {"way": "session", "error": 0.0}

    def round(self, seconds: float) -> list[float]:
        return [self._read_next() for _ in range(PAGES // FIXED_ROUNDS)]

    def _read_next(self) -> float:
        page, expected = next(self.pages)
        start = time.perf_counter()
        lines = self.reader.read(page)
        seconds = time.perf_counter() - start
        if lines != expected or not lines:
            raise RuntimeError(f"it reads {lines}, and ONNX Runtime {expected}")
        return seconds


class Reader:
    def __init__(self, contestant: str, threads: int) -> None:
        from rapidocr_onnxruntime import RapidOCR
        from rapidocr_onnxruntime.utils import infer_engine

        if contestant == "zoo":
            from zoo.onnx import InferenceSession

            infer_engine.InferenceSession = InferenceSession
        self.engine = RapidOCR(intra_op_num_threads=threads)

    def read(self, page: np.ndarray) -> list[str]:
        found, _ = self.engine(page)
        return [text for _, text, _ in found or ()]


def _pages() -> list[np.ndarray]:
    return [text_page(size) for size in (WARM_UP_SIZE, *new_sizes(PAGES))]
