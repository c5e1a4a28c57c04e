"""The `Detail` of each design: what its fit keeps, and the predictions that follow from that."""
