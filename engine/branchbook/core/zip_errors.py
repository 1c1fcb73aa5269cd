"""The exceptions that reading a corrupt zip can raise, for every compression method."""

import lzma
import zipfile
import zlib

try:
    from compression.zstd import ZstdError
except ImportError:
    # What `zipfile` raises in a Python that was built without Zstandard.
    ZstdError = RuntimeError  # type: ignore[assignment, misc]

ZIP_READ_ERRORS = (EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, ZstdError)
