scalar_kernels += ['smoothing/_bsplines']
vector_kernels += ['smoothing/_cells', 'smoothing/_penalised', 'smoothing/_state_space']
