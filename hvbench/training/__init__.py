"""The loop, gradient exchange, evaluation, saving and stopping."""
