"""The parts of scripts/model_sweep.py."""
