vector_kernels += ['empirical/_crossing', 'empirical/_quantiles', 'empirical/_ranks']
scalar_kernels += ['empirical/_masses', 'empirical/_survival']
vector_kernels += ['empirical/_kernel_sums']
