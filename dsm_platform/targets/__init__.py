"""One class for each kind of target: continuous, classes and composition."""
