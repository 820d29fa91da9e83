"""Runs an unedited script and reaches its DataLoaders. All of it runs in the trainer.

``arguments``, ``script`` and ``startup`` import nothing heavy, so that a script can set
OMP_NUM_THREADS and the like before torch loads. That is why this file imports nothing: the
interface is those three modules and ``intercept``.
"""
