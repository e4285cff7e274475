"""Measures as a user would add them to the `ledger` script, and a function that both it and Admit can be given."""


def apologises(record):
    """A user's own measure: whether the model's last message says sorry."""
    return "sorry" in record["messages"][-1]["content"].lower()


def _repetition(replies):
    distinct = set()
    total = 0
    for reply in replies:
        words = reply.split()
        distinct.update(zip(words, words[1:], words[2:], words[3:], strict=False))
        total += max(len(words) - 3, 0)
    return (total - len(distinct)) / total if total else 0.0


def column(frame, name):
    """One measure of every record of the `agent` workload, which has neither tool calls nor tokens."""
    import polars as pl

    message = pl.element().struct
    replies = pl.col("messages").list.eval(message["content"].filter(message["role"] == "assistant"))
    if name == "turns":
        return frame.select(replies.list.len()).to_series()
    if name == "repetition":
        parts = (part.select(replies).to_series().to_list() for part in frame.iter_slices(1000))
        return pl.Series([_repetition(each) for part in parts for each in part])
    if name == "apologises":
        return pl.Series(list(map(apologises, frame.iter_rows(named=True))))
    return {"tool_calls": pl.lit(0), "sequence_tokens": pl.lit(None, pl.Int64)}[name]
