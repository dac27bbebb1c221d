scalar_kernels += [
  'sampling/_accept', 'sampling/_bounded', 'sampling/_boxes', 'sampling/_chain', 'sampling/_paths',
  'sampling/_transitions',
]
vector_kernels += ['sampling/_mixing']
