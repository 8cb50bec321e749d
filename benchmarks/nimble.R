# NIMBLE's dCRP with its default samplers, on speed.py's diagonal model; see mixtures.R.
# Prints the seconds of sampling, of building and compiling, and the mean clusters.
source("mixtures.R")
suppressMessages(library(nimble))
nimbleOptions(verbose = FALSE, MCMCprogressBar = FALSE)
n <- nrow(data)
p <- width - 1
slots <- 40
code <- nimbleCode({
  z[1:n] ~ dCRP(1, size = n)
  for (k in 1:slots) {
    noise[k] ~ dinvgamma(2, scale = 0.125)
    for (j in 1:width) coef[k, j] ~ dnorm(0, var = noise[k] / precision[j])
    for (j in 1:p) {
      spread[k, j] ~ dinvgamma(2, scale = 0.125)
      center[k, j] ~ dnorm(0, var = spread[k, j] / 0.1)
    }
  }
  for (i in 1:n) {
    y[i] ~ dnorm(inprod(coef[z[i], 1:width], design[i, 1:width]), var = noise[z[i]])
    for (j in 1:p) x[i, j] ~ dnorm(center[z[i], j], var = spread[z[i], j])
  }
})
start <- function(clusters) {
  list(
    z = sample(clusters, n, TRUE), noise = rep(1, slots), coef = matrix(0, slots, width),
    spread = matrix(1, slots, p), center = matrix(0, slots, p)
  )
}
x <- data[, -width, drop = FALSE]
constants <- list(
  n = n, p = p, width = width, slots = slots, precision = c(0.1, rep(0.25, p)), design = cbind(1, x)
)
compiling <- system.time(capture.output({
  model <- nimbleModel(code, constants, list(x = x, y = data[, width]), start(1))
  mcmc <- buildMCMC(model, monitors = names(start(1)))
  compiled <- compileNimble(model, mcmc)$mcmc
}))[["elapsed"]]

seconds <- 0
clusters <- 0
for (chain in seq_len(chains)) {
  set.seed(chain)
  inits <- start(round(10^((chain - 1) / (chains - 1))))
  time <- system.time(capture.output(kept <- runMCMC(compiled, warmup + draws, warmup, inits = inits)))
  seconds <- seconds + time[["elapsed"]]
  for (draw in seq_len(draws)) {
    site <- function(name) kept[draw, startsWith(colnames(kept), paste0(name, "["))]
    at <- lapply(sapply(names(inits)[-1], site, simplify = FALSE), matrix, slots)
    counts <- tabulate(site("z"), slots)
    clusters <- clusters + sum(counts > 0) / draws
    write_draw(which(counts > 0), function(k) {
      log_x <- colSums(dnorm(new_x, at$center[k, ], sqrt(at$spread[k, ]), log = TRUE))
      list(
        log_x = log(counts[k] / n) + log_x,
        mean = colSums(at$coef[k, ] * rbind(1, new_x)),
        sd = sqrt(at$noise[k])
      )
    })
  }
}
close(output)
cat(seconds, compiling, clusters / chains, "\n")
