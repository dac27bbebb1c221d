vector_kernels += ['smoothing/_state_space']
