scalar_kernels += ['hypotests/_rank_sums']
vector_kernels += ['hypotests/_distances', 'hypotests/_mean_tests', 'hypotests/_score_sums']
