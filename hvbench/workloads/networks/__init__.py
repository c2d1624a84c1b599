"""Bolt's networks: fully connected ones and DLRM, whose layers may be sparse."""
