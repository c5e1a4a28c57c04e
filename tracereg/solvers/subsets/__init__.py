"""The diagonal design: best-subset regression."""
