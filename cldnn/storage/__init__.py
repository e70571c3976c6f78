"""What lies on disk: users' files, tuning files and the cache."""
