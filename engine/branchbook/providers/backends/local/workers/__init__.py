"""The code of the worker processes. Only it imports mistralrs or huggingface_hub."""
