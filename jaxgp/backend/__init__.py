"""Batches and compiles functions of one program for a CPU or a GPU."""
