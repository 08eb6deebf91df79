"""The data directory: its formats, and building one."""
