"""`admit sweep`: try many policies on one input, and compare them."""

from pipeline.cli.commands.run import execute, parse

EPILOG = """\
example:
  admit sweep input.path=rollouts/ output.dir=runs/s train_on_timeout=false,true recipe=dapo,rloo

Every combination of the comma-separated values is a job, and job N is the run folder <output.dir>/N.
This is `admit run -m output.payload=false`: `admit export runs/s/N --to batches` writes a job's batches later.
"""


def main(arguments: list[str]) -> int:
    """Run the command, and return its exit code."""
    options = parse("sweep", EPILOG, arguments)
    options.multirun = True
    if not any(setting.lstrip("+").startswith("output.payload=") for setting in options.settings):
        options.settings.insert(0, "output.payload=false")
    return execute(options)
