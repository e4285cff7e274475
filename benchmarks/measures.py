"""`admit run` with measures, beside the `ledger` script given the same ones: `python -m benchmarks.measures`."""

import argparse

import polars as pl

from benchmarks.harness import admit_run, output_of, peer_run, show, side_by_side, workload

CHOICES = {
    "built-in": ["turns", "tool_calls", "sequence_tokens", "repetition"],
    "python": ["benchmarks.scripted_measures:apologises"],
}


def compare(choice, rows, repeats):
    """Time one list of measures, and check that both give the same values."""
    source = workload("agent", rows)
    names = [measure.rpartition(":")[2] for measure in CHOICES[choice]]
    commands = {
        "admit": admit_run(source, f"measures=[{','.join(CHOICES[choice])}]"),
        "ledger": peer_run("ledger", source, "auto", *names),
    }
    admit, ledger = side_by_side(commands, repeats).values()
    ours = pl.read_parquet(output_of("admit") / "decisions", columns=names)
    theirs = pl.read_parquet(output_of("ledger") / "decisions.parquet", columns=names)
    assert ours.rows() == theirs.rows(), "the measures differ"
    figures = (admit.seconds, ledger.seconds, ledger.seconds / admit.seconds, admit.gigabytes, ledger.gigabytes)
    return choice, *(f"{figure:.2f}" for figure in figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("choices", nargs="*", default=list(CHOICES))
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    header = (f"agent {options.rows}", "Admit s", "ledger s", "speed", "Admit GB", "ledger GB")
    show(header, [compare(choice, options.rows, options.repeats) for choice in options.choices])
