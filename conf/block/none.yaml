# An empty slot.
