"""The rules for who must read a case and how it closes, with no database."""
