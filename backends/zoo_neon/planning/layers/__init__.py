"""Turns each fused group of nodes into kernel calls. There is a class for each way of computing one."""
