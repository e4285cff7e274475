"""Reading a job's output into padded arrays, in a process of its own: `readers.py admit|ledger FOLDER`.

Both readers make the five arrays of rows x tokens that `Batch.to_numpy` does, and print a sum that must agree.
"""

import sys
from pathlib import Path

import numpy as np


def from_admit(folder):
    """Admit's loader."""
    from pipeline import open_run

    for batch in open_run(folder).batches():
        yield batch.to_numpy()


def from_ledger(folder):
    """What a user would write for the script's Parquet file. Every token trains, and nothing is checked."""
    import polars as pl

    columns = ["token_ids", "logprobs", "advantage", "batch_id"]
    table = pl.read_parquet(Path(folder, "admitted.parquet"), columns=columns)
    offset = 0
    for height in table["batch_id"].rle().struct.field("len"):
        batch = table.slice(offset, height)
        offset += height
        lengths = batch["token_ids"].list.len().to_list()
        token_ids = batch["token_ids"].explode(empty_as_null=False).to_numpy()
        flat_logprobs = batch["logprobs"].explode(empty_as_null=False).to_numpy()
        shape = (height, max(lengths))
        input_ids, attention_mask = (np.zeros(shape, np.int64) for _ in range(2))
        logprobs, loss_mask, loss_weights = (np.zeros(shape, np.float32) for _ in range(3))
        start = 0
        for row, length in enumerate(lengths):
            input_ids[row, :length] = token_ids[start : start + length]
            logprobs[row, :length] = flat_logprobs[start : start + length]
            attention_mask[row, :length] = 1
            loss_mask[row, :length] = 1
            loss_weights[row, :length] = 1 / len(token_ids)
            start += length
        yield {
            "input_ids": input_ids,
            "attention_mask": attention_mask,
            "loss_mask": loss_mask,
            "logprobs": logprobs,
            "loss_weights": loss_weights,
            "advantages": batch["advantage"].to_numpy(),
        }


if __name__ == "__main__":
    reader = {"admit": from_admit, "ledger": from_ledger}[sys.argv[1]]
    print(sum(int(arrays["input_ids"][:, :8].sum()) for arrays in reader(sys.argv[2])))
