"""A job that takes a moment and needs no Firedrake: a noisy first-order lag with an unknown rate."""

JOB = """
scenarios = 50
uncertainty.guesses = false

[model]
kind = "equations"
dt = 0.1
rates = { y = "push - rate*y" }
initial = { y = 1.0 }

[parameters]
rate = { start = 2, bounds = [0.2, 4] }

[forcing.push]
mean = 0.5
std = 0.2
length = 0.3

[observations]
quantities = ["y"]
window = [0, 3]
batches = 20
noise = 0.01

[truth]
rate = 1
"""
