"""The part of a worker that runs in the user's interpreter."""
