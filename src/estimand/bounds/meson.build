scalar_kernels += ['bounds/_chernoff', 'bounds/_chi2_sum']
vector_kernels += ['bounds/_level_sets']
