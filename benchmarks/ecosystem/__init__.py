"""Environments that others wrote, each installed beside Tenon, checked and trained on."""
