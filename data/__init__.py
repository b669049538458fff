"""From files to padded batches. Nothing here imports JAX."""
