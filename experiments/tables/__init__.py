"""Results tables: a TOML file says what to train and score, and `run_table` does whatever is not done yet."""
