vector_kernels += ['estimation/_location', 'estimation/_normal_mixture']
