vector_kernels += [
  'hypotests/_distances', 'hypotests/_mean_tests', 'hypotests/_rank_sums', 'hypotests/_score_sums',
]
