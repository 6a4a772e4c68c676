"""Measuring packs and quantizers beside their peers."""
