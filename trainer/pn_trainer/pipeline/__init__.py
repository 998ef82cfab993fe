"""From a spec to a published bundle: stages, checkpoints and publishing."""
