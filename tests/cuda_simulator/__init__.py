"""Runs nvcc's PTX on the CPU: see docs/architecture.md."""
