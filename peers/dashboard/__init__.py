"""The admin server: its dashboard in Chromium, and its API and metrics against their manuals."""
