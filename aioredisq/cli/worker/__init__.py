"""`aioredisq worker`: consuming in this process, or in supervised ones."""
