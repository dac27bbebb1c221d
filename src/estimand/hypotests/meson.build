vector_kernels += [
  'hypotests/_distances', 'hypotests/_mean_tests', 'hypotests/_rank_sums', 'hypotests/_score_sums',
]
scalar_kernels += ['hypotests/_counts', 'hypotests/_layouts', 'hypotests/_logrank']
scalar_kernels += ['hypotests/_normal_fits']
