scalar_kernels += []
