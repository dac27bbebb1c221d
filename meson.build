project(
  'estimand',
  'c', 'cython',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.4',
  # A strict C standard would turn off fused multiply-add contraction.
  default_options: ['buildtype=release', 'c_std=gnu11,c11'],
)

subdir('src/estimand')
