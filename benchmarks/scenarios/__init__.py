"""Measurements of aioredisq alone. Each is `async def name(url, plan)`, and returns its figures."""
