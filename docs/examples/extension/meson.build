project('estimand-example', 'c', 'cython', default_options: ['buildtype=release'])

py = import('python').find_installation(pure: false)
include = run_command(py, '-c', 'import estimand; print(estimand.get_include())', check: true)

py.extension_module(
  'estimand_example',
  'estimand_example.pyx',
  cython_args: ['-I', include.stdout().strip()],
  install: true,
)
