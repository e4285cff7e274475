"""`python -m pipeline` is the `admit` command."""

from pipeline.cli.main import script

if __name__ == "__main__":
    script()
