"""Training and scoring the two models for T2: the gland's and the cysts'."""
