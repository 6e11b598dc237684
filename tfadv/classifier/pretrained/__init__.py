"""Pretrained ImageNet classifiers."""
