"""`Recorder`: how a harness writes records with true endings."""
