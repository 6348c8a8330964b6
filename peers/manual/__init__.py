"""The README, the docs, the schemas and the example configs, held against the real binaries."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
