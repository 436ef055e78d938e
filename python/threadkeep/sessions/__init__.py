"""Sessions: threads seen through their transcripts, with or without a graph."""
