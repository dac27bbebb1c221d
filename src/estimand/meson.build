# Each package lists its kernels: those built once, and those that use _core/vector.h and are built
# once for each instruction set.
packages = [
  '_core', 'bayes', 'bounds', 'empirical', 'estimation', 'families', 'hypotests', 'interop',
  'plotting', 'regression', 'resampling', 'sampling', 'simulation', 'smoothing',
]
scalar_kernels = []
vector_kernels = []
foreach package : packages
  subdir(package)
endforeach

fs = import('fs')
py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')
cython = find_program('cython')

numpy_include = run_command(py, '-c', 'import numpy; print(numpy.get_include())', check: true).stdout().strip()
dependencies = [
  cc.find_library('npyrandom', dirs: numpy_include / '../../random/lib'),
  cc.find_library('npymath', dirs: numpy_include / '../lib'),
  cc.find_library('m', required: false),
]
c_args = ['-I' + numpy_include, '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION']
c_args += cc.get_supported_arguments('-fno-trapping-math', '-fno-math-errno')

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64' and cc.has_argument('-march=x86-64-v4')
  instruction_sets += {'v3': ['-march=x86-64-v3'], 'v4': ['-march=x86-64-v4']}
  c_args += '-DESTIMAND_X86_LEVELS'
endif

cythonize = [
  cython, '-3', '--fast-fail', '-I', meson.current_source_dir() / '..',
  '-Xboundscheck=' + get_option('boundscheck').to_string('True', 'False'),
  '-Xwraparound=False', '-Xcdivision=True', '-Xinitializedcheck=False', '-Xauto_pickle=False',
]

# The memoryview machinery, which every kernel would otherwise carry a copy of.
py.extension_module(
  '_cyutility',
  custom_target(output: '_cyutility.c', command: [cython, '-3', '--generate-shared=@OUTPUT@']),
  subdir: 'estimand',
  install: true,
)

foreach kernel : scalar_kernels + vector_kernels
  name = fs.name(kernel)
  source = custom_target(
    input: kernel + '.pyx',
    output: name + '.c',
    depfile: name + '.c.dep',
    command: [cythonize, '-M', '--shared=estimand._cyutility', '@INPUT@', '-o', '@OUTPUT@'],
  )
  foreach level, flags : (kernel in vector_kernels ? instruction_sets : {'': []})
    py.extension_module(
      level == '' ? name : name + '_' + level,
      source,
      c_args: c_args + flags,
      include_directories: '_core',
      dependencies: dependencies,
      subdir: 'estimand' / fs.parent(kernel),
      install: true,
    )
  endforeach
endforeach

py.install_sources('__init__.py', 'backend.pxd', 'py.typed', subdir: 'estimand')
foreach package : packages
  install_subdir(
    package,
    install_dir: py.get_install_dir() / 'estimand',
    exclude_files: 'meson.build',
    exclude_directories: '__pycache__',
    install_tag: 'python-runtime',
  )
endforeach
