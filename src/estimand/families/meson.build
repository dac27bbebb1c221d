vector_kernels += ['families/_families', 'families/_links']
scalar_kernels += ['families/_sampling_laws']
