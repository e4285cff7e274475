"""Settings: what trains, where a job reads and writes, and users' expressions."""
