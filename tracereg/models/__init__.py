"""What users call. A model reads its data and checks its options; a solver does the rest."""
