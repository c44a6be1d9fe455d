"""Show a period's statistics: in words, in a terminal, as charts, and as CSV."""
