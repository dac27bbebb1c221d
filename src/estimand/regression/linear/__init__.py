"""Linear-model theory: shrinkage, inverse problems, wrong models, nuisance parameters."""
