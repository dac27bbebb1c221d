scalar_kernels += ['smoothing/_bsplines', 'smoothing/_recurrence']
vector_kernels += ['smoothing/_cells', 'smoothing/_penalised', 'smoothing/_state_space']
