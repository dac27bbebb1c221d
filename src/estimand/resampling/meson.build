scalar_kernels += ['resampling/_resample', 'resampling/_resampled_order']
vector_kernels += ['resampling/_resampled_sums']
