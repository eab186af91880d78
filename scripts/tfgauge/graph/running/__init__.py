"""Run a job: the safety check, the session, its traces and its memory."""
