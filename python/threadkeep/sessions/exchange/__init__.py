"""Sessions as files: exporting them, and importing exports and plain chats."""
