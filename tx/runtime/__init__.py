"""Devices, hosts, precision, caches, and all else that depends on the platform or the process."""
