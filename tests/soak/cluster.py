"""A folder job on a Ray cluster of a head and two worker nodes, where it can reach nothing but loopback."""

import json
import os
import pickle
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import zoo
from tests.loopback import Server
from tests.soak.trial import Figure, Trial, rows_amiss
from zoo.host.cores import usable_cores
from zoo.host.environment import home
from zoo.jobs import run_folder

# A network of its own, and process ids of its own so that no daemon outlives the run.
NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
QUICK_FAILURE_DETECTION = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}


def isolated(trial: Trial) -> list[Figure]:
    trial.load()  # fetches the weights while there is a network
    (trial.scratch / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray probes cloud metadata addresses
    (trial.scratch / "trial").write_bytes(pickle.dumps(trial))
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")} | {
        "HOME": str(trial.scratch),
        "TMPDIR": str(trial.scratch),
        "RAY_TMPDIR": str(trial.scratch),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "ZOO_HOME": str(home()),
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    loopback_up = ["sh", "-c", 'ip link set lo up && "$@"; exit', "sh"]
    command = [*NAMESPACES, *loopback_up, sys.executable, "-c", f"from {__name__} import inside; inside()"]
    run = subprocess.run(
        command, cwd=trial.scratch, env=environment, capture_output=True, timeout=trial.size(7200, 300)
    )
    if run.returncode:
        raise RuntimeError(f"The run on Ray failed:\n{run.stderr.decode(errors='replace')}")
    return pickle.loads((trial.scratch / "figures").read_bytes())


def inside() -> None:
    trial = pickle.loads(Path("trial").read_bytes())
    with Server() as server:
        os.environ["RAY_USAGE_STATS_REPORT_URL"] = server.url  # a test cluster posts once, even with statistics off
        from ray.cluster_utils import Cluster

        head = {"num_cpus": 0, "include_dashboard": False, "_system_config": QUICK_FAILURE_DETECTION}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            Path("figures").write_bytes(pickle.dumps(list(_figures(trial, cluster, server))))
        finally:
            cluster.shutdown()


def _figures(trial: Trial, cluster: Any, server: Server) -> Iterator[Figure]:
    cpus, count = max(1, usable_cores() // 2), trial.size(20_000, 2_000)
    model, folder, expected = trial.load(threads=2 * cpus), trial.folder_of(count), Path("single.jsonl")
    with _watching(expected) as single:
        run_folder(model, folder, expected, progress=False)
    nodes = [cluster.add_node(num_cpus=cpus) for _ in range(2)]

    if not trial.short:
        with _watching(Path("steady.jsonl")) as spread:
            run_folder(model, folder, "steady.jsonl", ray=cluster.address, progress=False)
        rates = _steady_rate(single, count), _steady_rate(spread, count)
        yield Figure(
            f"of {count:,} rows, those lost, doubled or different", rows_amiss(Path("steady.jsonl"), expected), most=0
        )
        yield Figure(f"photos a second in one process on {2 * cpus} cores", rates[0])
        yield Figure("photos a second on two nodes that share those cores", rates[1])
        yield Figure("throughput on Ray, over that in one process", rates[1] / rates[0], least=0.8, timed=True)

    killed_at = []

    def kill_a_node(rows: int) -> None:
        if rows > count // 10 and not killed_at:
            killed_at.append(rows)
            cluster.remove_node(nodes.pop(), allow_graceful=False)

    with _watching(Path("killed.jsonl"), kill_a_node):
        run_folder(model, folder, "killed.jsonl", ray=cluster.address, progress=False)
    yield Figure("rows written when a node was killed", min(killed_at, default=count), 1, count - 1)
    yield Figure("rows lost, doubled or different after that", rows_amiss(Path("killed.jsonl"), expected), most=0)

    if trial.short:
        yield _own_pipeline(model, cluster.address, folder)
    elif trial.load.keywords["weights"] is None:  # type: ignore[attr-defined]
        cluster.remove_node(nodes.pop())
        yield _cold_nodes(model, trial, cluster, server)


def _own_pipeline(model: zoo.Model, address: str, folder: Path) -> Figure:
    """`RayPredictor` as the docs show it, on files' bytes."""
    import ray

    from zoo.jobs import RayPredictor

    paths = sorted(folder.iterdir())[:5]
    with ray.init(address, logging_level="ERROR", log_to_driver=False):
        photos = ray.data.from_items([{"name": path.name, "bytes": path.read_bytes()} for path in paths])
        arguments = {"model": model.reload, "column": "bytes", "predict": {"top": 1}}
        pool = ray.data.ActorPoolStrategy(size=1)
        rows = photos.map_batches(RayPredictor, fn_constructor_kwargs=arguments, num_cpus=1, compute=pool).take_all()
    right = sum(json.loads(row["result"]) == model.predict(folder / row["name"], top=1).to_json() for row in rows)
    return Figure(f"of {len(paths)} photos through map_batches, those right", right, len(paths), len(paths))


def _cold_nodes(model: zoo.Model, trial: Trial, cluster: Any, server: Server) -> Figure:
    """Two nodes with empty caches and two actors each fetch from a mirror."""
    mirror = home() / "weights"
    server.files |= {f"/{path.parent.name}/{path.name}": path.read_bytes() for path in mirror.glob("[!.]*/*")}
    for number in range(2):
        cold = {"ZOO_HOME": str(trial.scratch / f"node-{number}"), "ZOO_MIRROR": server.url, "ZOO_OFFLINE": "0"}
        with patch.dict(os.environ, cold):
            cluster.add_node(num_cpus=2)
    run_folder(model, trial.folder_of(2_000), "cold.jsonl", ray=cluster.address, progress=False)
    fetches = Counter(path for path, _ in server.requests if path in server.files)
    return Figure("fetches of each weights file by 4 actors on 2 cold nodes", max(fetches.values(), default=0), 2, 2)


@contextmanager
def _watching(output: Path, react: Callable[[int], None] = lambda _: None) -> Iterator[list[tuple[float, int]]]:
    """Notes the time whenever the file has gained rows."""
    history, done = [(time.perf_counter(), 0)], threading.Event()
    output.touch()

    def watch() -> None:
        with output.open("rb") as file:
            while not done.wait(0.02):
                if gained := file.read().count(b"\n"):
                    history.append((time.perf_counter(), history[-1][1] + gained))
                    react(history[-1][1])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield history
    finally:
        done.set()
        watcher.join()


def _steady_rate(history: list[tuple[float, int]], count: int) -> float:
    """The slope of rows against time, without the job's first and last tenths."""
    times, rows = np.array([point for point in history if 0.1 < point[1] / count < 0.9]).T
    return float(np.polyfit(times - times[0], rows, 1)[0])
