scalar_kernels += ['regression/_losses', 'regression/_newton']
vector_kernels += ['regression/_design', 'regression/_gee', 'regression/_irls', 'regression/_products', 'regression/_refinement', 'regression/_residual_fits', 'regression/_simplex']
vector_kernels += ['regression/linear/_leave_one_out']
