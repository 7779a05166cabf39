"""Training and scoring the model of head, body and tail."""
