scalar_kernels += ['_core/_band', '_core/_callback', '_core/_cpu', '_core/_dense']
vector_kernels += ['_core/_buckets', '_core/_elementary']
