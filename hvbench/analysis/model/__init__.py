"""The one model of a step's time. It gives each cause's cost, each remedy's gain, `predict` and a sweep's curve."""
