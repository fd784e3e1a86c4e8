"""Writing files safely, and nested data as JSON beside named arrays."""
