"""The regression with a family. `solver` has the model, and says how the other modules fit it."""
