"""X.509: parse, check and issue. Pure: no I/O, and `now` is an argument."""
