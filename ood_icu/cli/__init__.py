"""From Hydra's config to typed values, and from results to the terminal."""
