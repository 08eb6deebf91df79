"""What a run of any task needs: where it starts from, and how it saves and stops."""
