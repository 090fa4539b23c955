"""Measurements that need a fresh process, and the scripts that those processes run."""
