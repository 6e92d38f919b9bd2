"""The commands. Each is imported only when it runs, so that light ones start quickly."""
