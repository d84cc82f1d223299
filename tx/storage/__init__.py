"""The workdir, its checkpoints, and writes that a kill cannot spoil."""
