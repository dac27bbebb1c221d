vector_kernels += ['families/_families', 'families/_links']
