"""Admit inside a running program: `admit()`, `Gate` and `Recorder`."""
