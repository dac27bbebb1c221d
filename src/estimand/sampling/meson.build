scalar_kernels += ['sampling/_accept', 'sampling/_boxes', 'sampling/_chain']
