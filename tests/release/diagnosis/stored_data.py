"""The data that the stored reports and resume files beside this file are about."""

import os
import random
import signal
import time

import numpy as np
from torch.utils.data import DataLoader

import pyrobust

LOADED = set()


class Clouds:
    """Two samples fail, one holds NaN and one is transposed. STOP_AT interrupts the scan."""

    def __len__(self):
        return 400

    def source_of(self, index):
        return f"clouds/{index:03}.ply"

    def __getitem__(self, index):
        LOADED.add(index)
        if len(LOADED) == int(os.environ.get("STOP_AT", 0)):
            time.sleep(1)
            os.kill(int(os.environ["TOOL"]), signal.SIGINT)
            time.sleep(1)
        if index in (30, 333):
            raise ValueError("no points")
        cloud = np.full((20 + index % 5, 3), np.nan if index == 50 else random.random())
        cloud[0, 0] = 1
        return {"points": cloud.T if index == 350 else cloud, "label": index}


def shuffled():
    return DataLoader(Clouds(), 8, shuffle=True, num_workers=1, collate_fn=list)


def seeded():
    return pyrobust.DataLoader(Clouds(), 8, shuffle=True, num_workers=1, collate_fn=list, seed=5)


class Faults:
    """Sample 3 fails, 9 does after 5, 12 does for some draws, and 18 cannot be stacked."""

    def __init__(self):
        self.steps = [np.zeros, np.negative]

    def __len__(self):
        return 24

    def __getitem__(self, index):
        LOADED.add(index)
        array = self.steps[1](self.steps[0](5 if index == 18 else 4))
        if index == 3:
            np.reshape(array, 7)
        if index == 9 and 5 in LOADED:
            raise KeyError("the cache was spoilt")
        if index == 12 and random.random() < 0.5:
            raise IndexError("an empty crop")
        return array


def faults():
    return DataLoader(Faults(), 4, num_workers=1)
