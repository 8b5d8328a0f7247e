"""Each runtime, at its best settings and with its number type pinned. Only a worker process starts one."""

import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from zoo_benchmarks.inputs import channels_first, photo_to_input
from zoo_benchmarks.job import Job

Call = Callable[..., Sequence[Any]]


class Contestant:
    title: ClassVar[str]
    module: ClassVar[str]
    package: ClassVar[str]
    dtypes: ClassVar[tuple[str, ...]]

    def __init__(self, job: Job) -> None:
        self.job = job
        self.ways: dict[str, Call] = {}  # of running a batch. The fastest is the one that is timed.

    def upload(self, x: np.ndarray) -> Any:
        """An input as its calls take it. On a GPU, data is already on the device when a call starts."""
        return x

    def download(self, y: Any) -> np.ndarray:
        return y

    def classify(self, photo: str) -> object:
        """The top classes, by way of Pillow. For a detector this leaves out the NMS, to the peer's advantage."""
        assert self.job.recipe
        x = photo_to_input(photo, **self.job.recipe)[None]
        nchw = self.job.input_ports and self.job.input_ports[0].shape[1] == 3
        x = self.job.input_ports[0].stored(x) if self.job.input_ports else x
        outputs = next(iter(self.ways.values()))(channels_first(x) if self.job.channels_first or nchw else x)
        return np.argsort(outputs[0].ravel()[:2048])[::-1][:5]


class Zoo(Contestant):
    title, module, package, dtypes = "zoo", "zoo", "cnn-zoo", ("f32", "bf16", "f16", "int8")

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        options = dict(job.options)
        if calibration := options.get("calibration"):
            options["calibration"] = pickle.loads(Path(calibration).read_bytes())
        self.queue = None
        if options["target"] == "opencl":
            from zoo_opencl.choosing import choose_device

            options["device"] = self.queue = choose_device(None).queue
        self.model = _load(job, **options)
        single = len(self.model.signature.outputs) == 1
        self.ways["batch"] = (lambda *inputs: (self.model(*inputs),)) if single else self.model

    def upload(self, x: np.ndarray) -> Any:
        if not self.queue:
            return x
        from pyopencl.array import to_device

        return to_device(self.queue, x)

    def download(self, y: Any) -> np.ndarray:
        return y.get() if self.queue else y

    def classify(self, photo: str) -> object:
        return self.model.predict(photo)


class OnnxRuntime(Contestant):
    title, module, package, dtypes = "ONNX Runtime", "onnxruntime", "onnxruntime", ("f32", "int8")

    def __init__(self, job: Job) -> None:
        import onnxruntime

        super().__init__(job)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = job.threads
        options.log_severity_level = 3
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        session = onnxruntime.InferenceSession(job.model, options, ["CPUExecutionProvider"])
        names = [port.name for port in session.get_inputs()]

        def run(*inputs: np.ndarray) -> Sequence[np.ndarray]:
            return session.run(None, dict(zip(names, inputs, strict=True)))

        if job.batch == 1 or not isinstance(session.get_inputs()[0].shape[0], int):
            self.ways["batch"] = run
        if job.batch > 1:
            self.ways["one by one"] = _one_by_one(run)


class OpenVino(Contestant):
    title, module, package, dtypes = "OpenVINO", "openvino", "openvino", ("f32", "bf16", "int8")

    def __init__(self, job: Job) -> None:
        import openvino

        super().__init__(job)
        precision = "bf16" if job.dtype == "bf16" else "f32"
        settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": job.threads}
        settings["ENABLE_HYPER_THREADING"] = True  # or it may use fewer threads than the others
        if job.measure == "start":
            settings["CACHE_DIR"] = str(Path(job.inputs).with_name("openvino"))
        core = openvino.Core()

        def compiled(batch: int, hint: str) -> Any:
            model = job.model
            if job.measure != "start":  # its cache is quickest when given a path
                model = core.read_model(model)
                if model.is_dynamic() and job.measure != "new-sizes":
                    shapes = zip(model.inputs, _item_shapes(job), strict=True)
                    model.reshape({port: [batch, *shape] for port, shape in shapes})
            result = core.compile_model(model, "CPU", {**settings, "PERFORMANCE_HINT": hint})
            if (granted := result.get_property("INFERENCE_PRECISION_HINT").get_type_name()) != precision:
                raise RuntimeError(f"it computes in {granted} on this CPU")
            return result

        request = compiled(job.batch, "LATENCY").create_infer_request()

        def run(*inputs: np.ndarray) -> Sequence[np.ndarray]:
            return request.infer(inputs, share_inputs=True).to_tuple()

        if job.batch == 1 or request.input_tensors[0].shape[0] == job.batch:
            self.ways["batch"] = run
        if job.batch > 1:
            self.ways["parallel streams"] = _in_streams(openvino.AsyncInferQueue(compiled(1, "THROUGHPUT")))


class Ncnn(Contestant):
    title, module, package, dtypes = "ncnn", "ncnn", "ncnn", ("f32", "bf16")

    def __init__(self, job: Job) -> None:
        import ncnn

        super().__init__(job)
        net = ncnn.Net()
        net.opt.num_threads = job.threads
        net.opt.use_vulkan_compute = False
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
        net.opt.use_bf16_storage = job.dtype == "bf16"
        if net.load_param(job.model) or net.load_model(str(Path(job.model).with_suffix(".bin"))):
            raise RuntimeError("it cannot read the model")
        names = sorted(net.output_names(), key=lambda name: int(name.removeprefix("output")))

        def run(x: np.ndarray) -> Sequence[np.ndarray]:
            with net.create_extractor() as extractor:
                extractor.input("input", ncnn.Mat(x[0]))
                return [np.array(extractor.extract(name)[1])[None] for name in names]

        self.ways["one by one"] = _one_by_one(run) if job.batch > 1 else run


class LiteRt(Contestant):
    title, module, package, dtypes = "LiteRT", "ai_edge_litert", "ai-edge-litert", ("f32", "int8")

    def __init__(self, job: Job) -> None:
        from ai_edge_litert.interpreter import Interpreter

        super().__init__(job)
        interpreter = Interpreter(job.model, num_threads=job.threads)  # XNNPACK is its default delegate
        interpreter.allocate_tensors()
        sources, results = interpreter.get_input_details(), interpreter.get_output_details()
        shapes = [tuple(port["shape"]) for port in sources]

        def run(*inputs: np.ndarray) -> Sequence[np.ndarray]:
            if shapes != [x.shape for x in inputs]:
                shapes[:] = [x.shape for x in inputs]
                for port, shape in zip(sources, shapes, strict=True):
                    interpreter.resize_tensor_input(port["index"], shape)
                interpreter.allocate_tensors()
            for port, x in zip(sources, inputs, strict=True):
                interpreter.set_tensor(port["index"], x)
            interpreter.invoke()
            return [interpreter.get_tensor(port["index"]) for port in results]

        self.ways["one by one"] = _one_by_one(run) if job.batch > 1 else run


class PyTorch(Contestant):
    """With cuDNN's autotuning on and TF32 off, replaying a CUDA graph, on the same graph and weights as zoo."""

    title, module, package, dtypes = "PyTorch", "torch", "torch", ("f32", "bf16", "f16")
    compiles = False

    def __init__(self, job: Job) -> None:
        from zoo_benchmarks import pytorch

        super().__init__(job)
        self.dtype, graph = pytorch.DTYPES[job.dtype], _load(job, target="reference", **job.options).graph
        for name, layout in pytorch.LAYOUTS.items():
            self.ways[name] = pytorch.Replay(graph, layout, self.dtype, self.compiles)

    def upload(self, x: np.ndarray) -> Any:
        import torch

        return torch.tensor(x, dtype=self.dtype, device="cuda")

    def download(self, y: Any) -> np.ndarray:
        return y.float().cpu().numpy()


class TorchCompile(PyTorch):
    title, compiles = "torch.compile", True


CPU_PEERS = {"onnxruntime": OnnxRuntime, "openvino": OpenVino, "ncnn": Ncnn, "litert": LiteRt}
GPU_PEERS = {"pytorch": PyTorch, "torch.compile": TorchCompile}
CONTESTANTS = {"zoo": Zoo, **CPU_PEERS, **GPU_PEERS}


def _load(job: Job, **options: Any) -> Any:
    import zoo
    from zoo_benchmarks.operators import source

    return zoo.load(source(job.model), threads=job.threads, **options)


def _item_shapes(job: Job) -> list[tuple[int, ...]]:
    with np.load(job.inputs) as arrays:
        return [(channels_first(x[:1]) if job.channels_first else x).shape[1:] for x in arrays.values()]


def _one_by_one(run: Call) -> Call:
    def run_each(*inputs: np.ndarray) -> Sequence[np.ndarray]:
        return _joined([run(*(x[None] for x in item)) for item in zip(*inputs, strict=True)])

    return run_each


def _in_streams(queue: Any) -> Call:
    results: dict[int, Sequence[np.ndarray]] = {}
    queue.set_callback(lambda request, index: results.__setitem__(index, list(request.results.values())))

    def run(*inputs: np.ndarray) -> Sequence[np.ndarray]:
        for index, item in enumerate(zip(*inputs, strict=True)):
            queue.start_async([x[None] for x in item], index, share_inputs=True)
        queue.wait_all()
        return _joined([results[index] for index in range(len(inputs[0]))])

    return run


def _joined(results: Sequence[Sequence[np.ndarray]]) -> Sequence[np.ndarray]:
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]
