"""What a run of any task needs: where it starts from, how it stops, and how its processes agree."""
