vector_kernels += ['resampling/_resample']
