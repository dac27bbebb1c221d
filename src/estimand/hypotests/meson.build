vector_kernels += [
  'hypotests/_counts', 'hypotests/_distances', 'hypotests/_mean_tests', 'hypotests/_row_moments',
  'hypotests/_rank_sums', 'hypotests/_score_sums',
]
scalar_kernels += ['hypotests/_layouts', 'hypotests/_logrank', 'hypotests/_normal_fits']
