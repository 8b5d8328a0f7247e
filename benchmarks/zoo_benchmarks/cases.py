"""What one row of the benchmark measures, and the standard tables."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

# call: arrays in, arrays out. photo: JPEG file to label. start: from the start of a process to its first result.
# first-start: the same with nothing cached yet. new-sizes: calls that each have a size not seen before.
Measure = Literal["call", "photo", "start", "first-start", "new-sizes"]

NEW_SIZES = 30
FIXED_ROUNDS = 5  # into which new-sizes is cut. Its work is the same for all, however long it takes.

RAPIDOCR = "rapidocr"  # as a model's name, selects ocr.py
OPERATOR = "op:"  # in front of a model's name, selects one of operators.py


@dataclass(frozen=True)
class Case:
    model: str
    dtype: str = "f32"
    threads: int | None = None
    batch: int = 1
    size: int | None = None
    measure: Measure = "call"
    avx2: bool = False
    no_zeros: bool = False
    busy_core: bool = False
    target: str = "neon"

    @property
    def suffix(self) -> str:
        """That of the model's file, or nothing for a built-in model."""
        return Path(self.model).suffix if Path(self.model).is_file() else ""

    @property
    def name(self) -> str:
        return Path(self.model).name if self.suffix else self.model.removeprefix(OPERATOR)

    @property
    def conditions(self) -> str:
        """How it differs from one call at batch 1 on all cores."""
        measures = {
            "photo": "JPEG to label",
            "start": "warm start",
            "first-start": "first start",
            "new-sizes": "mean over new sizes",
        }
        parts = [
            measures.get(self.measure),
            self.target != "neon" and self.target,
            self.threads and f"{self.threads} thread{'s' * (self.threads > 1)}",
            self.batch > 1 and f"batch {self.batch}",
            self.size and f"size {self.size}",
            self.avx2 and "AVX2",
            self.no_zeros and "no zeros",
            self.busy_core and "one core busy",
        ]
        return ", ".join(part for part in parts if part)

    def __str__(self) -> str:
        return ", ".join(filter(None, [f"{self.name} {self.dtype}", self.conditions]))


CLASSIFIERS = ("resnext50", "resnet50", "mobilenet_v1", "mobilenet_v2")
MODELS = (*CLASSIFIERS, "yolov3")

SUITES = {
    "headline": [Case(model) for model in MODELS],
    "photos": [Case(model, measure="photo") for model in ("resnext50", "mobilenet_v2")],
    "conditions": [
        *(Case(model, threads=1) for model in MODELS),
        *(Case(model, batch=16) for model in MODELS),
        *(Case(model, avx2=True) for model in MODELS),
        *(Case(model, size=size) for model in CLASSIFIERS for size in (160, 320)),
        Case("yolov3", size=608),
        Case("resnext50", no_zeros=True),
        Case("resnext50", busy_core=True),
    ],
    "types": [Case(model, dtype) for dtype in ("bf16", "int8") for model in MODELS if model != "resnet50"],
    "start": [
        *(Case(model, measure="start") for model in ("resnext50", "yolov3")),
        *(Case(model, measure="first-start") for model in ("resnext50", "yolov3")),
    ],
}
GPU_SUITE = [
    Case(model, dtype, batch=batch, target="opencl")
    for dtype in ("f32", "f16")
    for model in (*MODELS, "convnext_tiny", "vit_small_patch16_224")
    for batch in (1, 64)
    if model != "resnet50"
]
