vector_kernels += ['empirical/_crossing', 'empirical/_quantiles', 'empirical/_ranks']
