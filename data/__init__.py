"""From files to padded batches. Nothing here imports JAX until a pretrained encoder is asked for."""
