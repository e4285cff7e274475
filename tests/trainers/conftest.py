import pytest

from pipeline import Gate, Policy, open_run


@pytest.fixture(params=["jsonl", "parquet", "no copy", "gate"])
def batch_of(request, run_of):
    """The one batch that some records make, by each way to a trainer. Advantages are reward minus mean."""

    def make(records, **columns):
        if request.param == "gate":
            policy = Policy(
                train_on_timeout=True,
                groups={"size": len(records), "min_size": 1},
                advantage={"estimator": "dr_grpo"},
                input={"columns": columns},
            )
            gate = Gate(policy)
            [batch] = gate.submit(records) + gate.flush()
            return batch
        output = "output.payload=false" if request.param == "no copy" else f"output.format={request.param}"
        mapped = [f"++input.columns.{name}={path}" for name, path in columns.items()]
        settings = ["advantage.estimator=dr_grpo", "train_on_timeout=true", "output.overwrite=true", output, *mapped]
        [batch] = open_run(run_of(records, *settings)).batches()
        return batch

    return make
