"""Every option, and how a command line is read."""
