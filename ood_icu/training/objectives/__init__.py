"""What a training step minimises: ERM, and the domain-generalisation methods, a file each."""
