# BNPmix's PYdensity, with its sampler as the last argument; see mixtures.R.
# Prints the seconds of sampling by the package's own clock, of compiling, and the mean clusters.
source("mixtures.R")
suppressMessages(library(BNPmix))
prior <- list(
  strength = 1, discount = 0, m0 = rep(0, width), k0 = 0.1, n0 = width + 2, Sigma0 = diag(0.25, width)
)
mcmc <- list(niter = warmup + draws, nburn = warmup, method = args[7], hyper = FALSE, print_message = FALSE)
seconds <- 0
clusters <- 0
for (chain in seq_len(chains)) {
  set.seed(chain)
  fit <- PYdensity(data, mcmc, prior, list(out_type = "CLUST", out_param = TRUE))
  seconds <- seconds + fit$tot_time
  clusters <- clusters + mean(apply(fit$clust, 1, function(labels) length(unique(labels))))
  for (draw in seq_len(draws)) {
    weights <- fit$probs[[draw]]
    write_draw(which(weights > 0), function(k) {
      center <- fit$mean[[draw]][k, ]
      root <- t(chol(fit$sigma2[[draw]][, , k]))
      whitened <- forwardsolve(root[-width, -width, drop = FALSE], new_x - center[-width])
      list(
        log_x = log(weights[k]) - sum(log(diag(root)[-width])) - colSums(whitened^2) / 2,
        mean = center[width] + colSums(root[width, -width] * whitened),
        sd = root[width, width]
      )
    })
  }
}
close(output)
cat(seconds, 0, clusters / chains, "\n")
