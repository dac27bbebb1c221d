scalar_kernels += ['bayes/_glm_density']
