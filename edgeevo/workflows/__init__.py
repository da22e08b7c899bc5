"""Jobs that join training, exports and boards."""
