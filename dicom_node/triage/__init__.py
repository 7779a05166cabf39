"""Who must read a case (`lanes`, `floors`) and how it closes (`machine`), with no database."""
