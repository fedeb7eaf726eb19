"""Circuit minimisation by multi-start simulated annealing, with resubstitution as the move."""
