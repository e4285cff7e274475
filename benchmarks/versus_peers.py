"""`admit run` beside the scripts that people write by hand, with a check that all admit the same records."""

import argparse
import subprocess
import sys

from benchmarks.harness import admit_run, output_of, peer_run, show, side_by_side, size_of, workload

WORKLOADS = {"agent": 300_000, "tokens": 200_000, "narrow": 10_000_000}
SAME_RECORDS = """
import sys, polars as pl
def read(folder):
    columns = {"trajectory_id": pl.String, "training_reward": pl.Float64, "advantage": pl.Float64}
    is_json = sys.argv[3] == "agent"
    scan = pl.scan_ndjson(f"{folder}/*.jsonl", schema=columns) if is_json else pl.scan_parquet(f"{folder}/*.parquet")
    return scan.select(*columns).sort("trajectory_id").collect()
ours, theirs = map(read, sys.argv[1:3])
assert ours.drop("advantage").equals(theirs.drop("advantage")), "the admitted records differ"
assert (ours["advantage"] - theirs["advantage"]).abs().max() < 1e-9, "the advantages differ"
"""


def compare(kind, rows, peers, repeats):
    source = workload(kind, rows)
    peers = [peer for peer in peers if peer != "loop" or kind == "agent"]
    timings = side_by_side({"admit": admit_run(source)} | {peer: peer_run(peer, source) for peer in peers}, repeats)
    folders = {"admit": output_of("admit") / "admitted"} | {peer: output_of(peer) for peer in peers}
    for peer in peers:
        subprocess.run([sys.executable, "-c", SAME_RECORDS, folders["admit"], folders[peer], kind], check=True)
    print(f"{kind} {rows} ({size_of(source) / 1e9:.2f} GB): every peer admits the same records as Admit.")
    show(
        ("", "seconds", "times Admit's", "peak GB", "output GB"),
        (
            (
                name,
                *(f"{x:.2f}" for x in (seconds, seconds / timings["admit"].seconds, peak)),
                f"{size_of(folders[name]) / 1e9:.3f}",
            )
            for name, (seconds, peak) in timings.items()
        ),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="KIND[:ROWS]")
    parser.add_argument("--peers", default="polars,duckdb,loop,datasets")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for given in options.workloads:
        kind, _, rows = given.partition(":")
        compare(kind, int(rows or WORKLOADS[kind]), options.peers.split(","), options.repeats)
