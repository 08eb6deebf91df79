"""The criterions of our tasks. A checkpoint records its criterion's class name, so those names must not change."""
