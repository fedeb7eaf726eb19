"""Lang's comparison of random search, GP and hill climbing on circuits of three inputs."""
