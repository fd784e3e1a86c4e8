"""An expert's episodes: holding them, reading and writing them, and checking them for a learner."""
