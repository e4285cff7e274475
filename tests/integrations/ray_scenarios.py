"""What `test_ray` runs in isolation. Each scenario fails by raising."""

import gzip
import os
import socket
import sys
import time
from pathlib import Path

import polars as pl

from pipeline import open_run
from pipeline.cli.main import main
from pipeline.engines import ray as ray_engine
from pipeline.engines.ray_internals import without_metadata_lookup
from pipeline.runs.payload import admitted
from tests.integrations.s3_server import s3_server
from tests.support import record, write_jsonl


def make_inputs():
    for part in range(6):
        records = [record(n % 3, task=n % 500, trajectory_id=f"{part}-{n}", text="x" * 1500) for n in range(12_000)]
        lines = write_jsonl(f"json/{part}.jsonl", records)
        Path("tables").mkdir(exist_ok=True)
        pl.DataFrame(records).write_parquet(f"tables/{part}.parquet")
    Path("json/packed.jsonl.gz").write_bytes(gzip.compress(lines.read_bytes().replace(b'"5-', b'"6-')))
    admitted._JSON_FILE_BYTES = 8 << 20


def assert_same_as_local(source, spread, local_source=None):
    assert main(["run", f"input.path={local_source or source}", "output.dir=local", "output.overwrite=true"]) == 0
    ours, theirs = open_run(spread), open_run("local")
    assert ours.decisions.equals(theirs.decisions)
    assert all(a.records.equals(b.records) for a, b in zip(ours.batches(), theirs.batches(), strict=True))


def on_ray(source, out, *settings):
    return main(["run", f"input.path={source}", f"output.dir={out}", "engine=ray", *settings])


def own_cluster():
    for source in ("json", "tables"):
        assert on_ray(source, f"ray-{source}") == 0
        assert_same_as_local(source, f"ray-{source}")
    assert on_ray("json", "series", "output.incremental=true") == 0
    assert_same_as_local("json", "series")
    Path("tables/0.parquet").write_bytes(b"PAR1 cut off")
    assert on_ray("tables", "refused") == 2


def measures():
    Path("mine.py").write_text("import os\ndef process(record):\n    return os.getpid()\n")
    Path("yours.py").write_text("def size(record):\n    return len(record['text'])\n")
    for source in ("json", "tables"):
        assert on_ray(source, source + "-measured", "measures=[mine.py:process,yours:size]") == 0
        decided = open_run(source + "-measured").decisions
        assert set(decided["size"]) == {1500}
        assert not {None, os.getpid()} & set(decided["process"])


def with_s3():
    with s3_server() as (variables, client):
        os.environ.update(variables)
        for path in Path("json").iterdir():
            client.put_object(Bucket="bucket", Key=str(path), Body=path.read_bytes())
        assert on_ray("s3://bucket/json", "s3://bucket/out") == 0
        assert_same_as_local("s3://bucket/json", "s3://bucket/out", "json")
        assert not client.list_objects_v2(Bucket="bucket", Prefix="out/.scratch")["KeyCount"]


def _slowly(work, task):
    import ray

    Path(os.environ["HOME"], f"on-{ray.get_runtime_context().get_node_id()}").touch()
    time.sleep(1)
    return work(task)


@without_metadata_lookup()
def losing_a_node():
    """Two nodes. In each pass over the payload, the second is killed while it runs a task."""
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    start, lost = ray_engine.RayEngine.map, []

    def start_and_lose_a_node(self, work, tasks, **options):
        node = cluster.add_node(num_cpus=1)
        results, deadline = start(self, work, tasks, **options), time.monotonic() + 120
        while not Path(f"on-{node.node_id}").exists():
            assert time.monotonic() < deadline, "the second node got no task"
            time.sleep(0.05)
        cluster.remove_node(node, allow_graceful=False)
        lost.append(work.__name__)
        return results

    ray_engine.without_metadata_lookup = None  # Joining a cluster must not call it.
    ray_engine._call, ray_engine.RayEngine.map = _slowly, start_and_lose_a_node
    assert on_ray("json", "ray", f"ray.address={cluster.address}") == 0
    assert lost == ["scan_task", "write_json_lines"]
    assert_same_as_local("json", "ray")


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray must see no network but loopback"
    make_inputs()
    globals()[sys.argv[1]]()
    print("scenario passed")
