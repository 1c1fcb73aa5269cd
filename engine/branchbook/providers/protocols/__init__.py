"""Wire protocols: encoding requests, decoding streams and classifying errors. Nothing here does I/O."""
