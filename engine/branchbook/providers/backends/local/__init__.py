"""The local back end: open models that run in worker processes on this computer. It needs the extra `local`."""
