"""The parts of make_twin.py."""
