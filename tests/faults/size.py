"""`FAULTS=full` runs the suite at its full size, and `FAULTS_SEED` draws other moments and inputs."""

import os
import random

FULL = os.environ.get("FAULTS") == "full"
SEED = os.environ.get("FAULTS_SEED", "1")


def sized(quick, full):
    return full if FULL else quick


def seeded(*names):
    return random.Random(repr((SEED, *names)))
