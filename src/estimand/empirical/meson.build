vector_kernels += ['empirical/_quantiles']
