"""Messages and token sequences, from and to other tools' shapes."""
