"""Readers and writers of arrays, images and radio recordings."""
