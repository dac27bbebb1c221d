scalar_kernels += ['sampling/_accept', 'sampling/_chain']
