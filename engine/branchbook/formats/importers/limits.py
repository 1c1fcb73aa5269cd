"""Import size limits. Each is well above the size of real exports."""

MB = 10**6

# Conversation text in one file, zip or folder, once unpacked.
MAX_TEXT_BYTES = 8_000 * MB
MAX_FILES = 200_000
# Conversations compress about 10:1. The ratio is checked only if a zip expands to more than `SMALL_ZIP_BYTES`.
MAX_COMPRESSION_RATIO = 200
SMALL_ZIP_BYTES = 50 * MB

# One conversation.
MAX_RECORD_CHARACTERS = 100 * MB
MAX_MESSAGES = 50_000
MAX_ATTACHED_BYTES = 200 * MB
# The rows of a log are held until the last has been read, since any may belong to any conversation.
MAX_LOG_ROWS = 500_000

# The maximum number of unreadable entries before the first readable one, and in total.
MAX_UNREADABLE_AT_START = 200
MAX_UNREADABLE = 10_000
