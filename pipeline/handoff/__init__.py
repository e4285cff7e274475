"""Between harness, policy and trainer: what training code calls."""
