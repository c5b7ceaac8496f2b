"""Inputs that are not in memory. One read finds the levels and classes, and from then on each batch is a shard."""
