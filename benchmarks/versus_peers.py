"""`admit run` beside the scripts that people write by hand, with a check that all admit the same records."""

import argparse
import subprocess
import sys

from benchmarks.harness import admit_run, output_of, peer_run, show, side_by_side, size_of, workload

WORKLOADS = [
    "agent:300000",
    "agent:10000",
    "tokens:200000",
    "tokens-jsonl:40000",
    "tokens-jsonl:40000:parquet",
    "narrow:10000000",
    "narrow-jsonl:2000000",
]
# In a process of its own, so that its memory is not counted for the commands that follow.
SAME_RECORDS = """
import sys, glob, polars as pl
def read(pattern):
    files = glob.glob(pattern)
    columns = {"trajectory_id": pl.String, "training_reward": pl.Float64, "advantage": pl.Float64}
    scan = pl.scan_ndjson(files, schema=columns) if files[0].endswith(".jsonl") else pl.scan_parquet(files)
    return scan.select(*columns).sort("trajectory_id").collect()
ours, *others = map(read, sys.argv[1:])
for theirs in others:
    assert ours.drop("advantage").equals(theirs.drop("advantage")), "the admitted records differ"
    assert (ours["advantage"] - theirs["advantage"]).abs().max() < 1e-9, "the advantages differ"
"""


def compare(name, peers, repeats):
    """Time one workload, which is named as KIND:ROWS or KIND:ROWS:OUTPUT_FORMAT."""
    kind, rows, *output_format = name.split(":")
    source = workload(kind, int(rows))
    peers = [peer for peer in peers if peer != "loop" or kind == "agent"]
    commands = {"admit": admit_run(source, *(f"output.format={each}" for each in output_format))}
    commands |= {peer: peer_run(peer, source, *output_format) for peer in peers}
    timings = side_by_side(commands, repeats)
    outputs = [output_of("admit") / "admitted/*", *(output_of(peer) / "admitted.*" for peer in peers)]
    subprocess.run([sys.executable, "-c", SAME_RECORDS, *outputs], check=True)
    print(f"{name} ({size_of(source) / 1e9:.2f} GB): every peer admits the same records as Admit.")
    table = []
    for contender, timing in timings.items():
        files = output_of(contender).glob("admitted/*" if contender == "admit" else "admitted.*")
        written = sum(file.stat().st_size for file in files) / 1e9
        figures = (timing.seconds, timing.seconds / timings["admit"].seconds, timing.gigabytes)
        table.append((contender, *(f"{figure:.2f}" for figure in figures), f"{written:.3f}"))
    show(("", "seconds", "times Admit's", "peak GB", "admitted GB"), table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="KIND:ROWS[:OUTPUT_FORMAT]")
    parser.add_argument("--peers", default="polars,ledger", help="also duckdb, loop and datasets")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for given in options.workloads:
        compare(given, options.peers.split(","), options.repeats)
