"""What every family shares: optimisers, the mesh, the loop and the run folder."""
