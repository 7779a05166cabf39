"""Random sequences of ordinary events, and the rules that must hold after each."""
