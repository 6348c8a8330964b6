"""Tests of docker/ and deploy/. `.ci/compose` builds the image and runs them."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
