"""DVCLive's folders, as a source."""
