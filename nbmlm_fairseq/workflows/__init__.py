"""What each command does, in one module a command."""
