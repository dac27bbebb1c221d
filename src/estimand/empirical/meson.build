vector_kernels += [
  'empirical/_crossing', 'empirical/_kernel_sums', 'empirical/_quantiles', 'empirical/_ranks',
  'empirical/_survival',
]
scalar_kernels += ['empirical/_masses']
